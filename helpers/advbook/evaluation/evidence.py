"""An image that stands counts only if the attacks are shown to work on it."""

from dataclasses import replace
from itertools import product

import numpy as np

from advbook.attacks.common import without_gradient_warning
from advbook.batching import in_batches
from advbook.evaluation import checks
from advbook.evaluation.guides import EXACT
from advbook.evaluation.protocol import Setup
from advbook.evaluation.stages import Stages, short_attack
from advbook.victims.averaged import MeanVictim
from advbook.victims.numpy_function import MOST_CELLS
from advbook.victims.victim import Victim

_FLAT = 0.94  # the share of signs on which two normals of a flat boundary agree


def gripped(
    stages: Stages,
    setup: Setup,
    images: np.ndarray,
    labels: np.ndarray,
    examples: np.ndarray,
    fooled: np.ndarray,
) -> np.ndarray:
    """Say on which survivors the attacks had a grip.

    Some gradient must match the scores around the image, and must break it at a larger budget.
    Failing that, the boundaries around it must be flat, so that measuring their normals was
    enough. If it was `fooled` and only a detector saved it, the detector's gradient must match too.
    """
    guides, held = stages.guides, np.zeros(len(images), bool)
    candidates = [*guides.gradients.values(), *([] if guides.sighted else [guides.estimate])]
    # A second and third random point, since the first may lie on a kink or a plateau.
    for turn, guide in product(range(3), candidates if guides.trusty_scores else []):
        if (rows := np.flatnonzero(~held)).size:
            afresh = replace(setup, seed=setup.seed + turn)
            rows = rows[_matches(guide, guides.scorer, images[rows], afresh, guides.size)]
            held[rows] = _falls(guide, images[rows], labels[rows], setup, guides.size)

    if not guides.sighted and not setup.ball.sparse and images[0].size <= MOST_CELLS:
        surveyor = stages.surveyor(setup)
        for row in np.flatnonzero(~held):
            held[row] = min(surveyor.flatness(images[row], labels[row]), default=0) >= _FLAT

    if stages.alarm and fooled.any():
        alarm = stages.alarm
        if checks.is_random(alarm.logits, examples[:4]):
            alarm = MeanVictim(alarm, setup.effort.draws)
        held[fooled] &= _matches(alarm, alarm, examples[fooled], setup, guides.size)
    return held


def _matches(
    guide: Victim, scorer: Victim, images: np.ndarray, setup: Setup, size: int
) -> np.ndarray:
    """Say where a gradient agrees with finite differences, or at least leads far downhill.

    An estimate must agree, since it may lead downhill by the luck of its own queries.
    """

    def check(batch: np.ndarray) -> np.ndarray:
        landscape = checks.Landscape(scorer, batch, setup, size)
        matches = landscape.fine.match(landscape.gradient(guide, landscape.points)) >= EXACT
        if not matches.all():
            grip = checks.Landscape(scorer, batch[~matches], setup, size).grip(guide)
            matches[~matches] = (grip.agreement >= EXACT) | (grip.useful & (not guide.black_box))
        return matches

    return in_batches(check, size, images)


def _falls(
    guide: Victim, images: np.ndarray, labels: np.ndarray, setup: Setup, size: int
) -> np.ndarray:
    """Say which images a guide breaks with a budget that can turn any image into mid-grey."""
    if not len(images):
        return np.zeros(0, bool)
    grey, whole = setup.ball.size(np.multiply.outer([0.5, 1], np.ones(images.shape[1:])))
    budget = float(min(max(2 * setup.epsilon, grey), whole))
    with without_gradient_warning():
        steps = 3 if guide.black_box else 30
        found = short_attack(setup)(
            guide, images, labels, epsilon=budget, steps=steps, batch_size=size
        )
    return in_batches(guide.logits, size, found).argmax(axis=1) != labels
