"""Two searches that follow the attacks: for the smallest example, and for one that a file keeps."""

import numpy as np

from advbook import attacks
from advbook.attacks._fmn import STEPS
from advbook.attacks.common import without_gradient_warning
from advbook.attacks.norms import PIXELS, within
from advbook.evaluation.judge import Worst
from advbook.victims.victim import Victim

FMN = "FMN"


def smallest_perturbations(worst: Worst, guide: Victim | None) -> np.ndarray:
    """Return the size of the nearest example that FMN finds and the judge accepts, or infinity.

    It looks no further than the largest of the budgets, and by default no nearer than the smallest.
    """
    setup, distances = worst.setup, np.full(len(worst.images), np.inf)

    def search(rows: np.ndarray, labels: np.ndarray, *, targeted: bool) -> None:
        if guide is None or not rows.size:
            return
        with without_gradient_warning():
            found = attacks.fmn(
                guide,
                worst.images[rows],
                labels[rows],
                epsilon=setup.budgets[-1],
                small_enough=0.0 if setup.smallest else setup.budgets[1],
                norm=setup.norm,
                steps=max(STEPS[setup.norm] * setup.effort.steps // 200, 15),
                targeted=targeted,
                seed=setup.seed,
                batch_size=setup.batch_size,
            )
        won = worst.judge.ask(found, worst.labels[rows]).errors >= 0.5
        sizes = np.where(won, setup.ball.size(found - worst.images[rows]), np.inf)
        distances[rows] = np.minimum(distances[rows], sizes)
        news = within(sizes, setup.epsilon) & (worst.errors[rows] < 0.5)
        worst.offer(rows[news], found[news], FMN)

    right = worst.clean.errors < 0.5
    search(np.flatnonzero(right), worst.labels, targeted=False)
    # Where an attack did better, it has found a class that FMN overlooked.
    overlooked = right & (worst.errors == 1) & ~within(distances, setup.epsilon)
    known = guide is not None and worst.answers < guide.classes
    search(np.flatnonzero(overlooked & known), worst.answers, targeted=True)
    return distances


def to_8_bits(worst: Worst, guide: Victim | None) -> np.ndarray:
    """Round the examples that won to whole levels, where they then still win. Say which do.

    Where rounding undoes an example, a short race among 8-bit images looks for another.
    """
    setup, kept = worst.setup, np.zeros(len(worst.images), bool)

    def offer(rows: np.ndarray, rounded: np.ndarray) -> None:
        outcomes = worst.judge.ask(rounded, worst.labels[rows])
        wins = setup.ball.holds(rounded, worst.images[rows], setup.epsilon)
        wins &= outcomes.errors >= 0.5
        kept[rows[wins]] = True
        wins &= outcomes.errors >= worst.errors[rows]
        worst.examples[rows[wins]] = rounded[wins]
        worst.answers[rows[wins]] = outcomes.answers[0, wins]

    rows = np.flatnonzero((worst.errors >= 0.5) & (worst.author != "clean"))
    originals = worst.images[rows]
    rounded = setup.ball.to_8_bits(worst.examples[rows], originals, setup.epsilon)
    moved = (np.abs(rounded - originals) > 0.5 / 255).any(axis=PIXELS)
    possible = moved & setup.ball.holds(rounded, originals, setup.epsilon)
    offer(rows[possible], rounded[possible])

    rows = rows[possible & ~kept[rows]]
    if guide is not None and rows.size:
        with without_gradient_warning():
            found = attacks.race(
                guide,
                worst.images[rows],
                worst.labels[rows],
                epsilon=setup.epsilon,
                norm=setup.norm,
                steps=max(setup.effort.steps // 4, 1),
                candidates=min(setup.effort.candidates, 3),
                eight_bit=True,
                seed=setup.seed,
                batch_size=setup.batch_size,
            )
        offer(rows, setup.ball.to_8_bits(found, worst.images[rows], setup.epsilon))
    return kept
