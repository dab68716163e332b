"""The one loop: attack the images that still stand, project, judge, and keep the worst case."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from advbook import models
from advbook.attacks.losses import evasion_margin, success_margin
from advbook.detectors.threshold import excess_over_threshold
from advbook.evaluation import checks
from advbook.evaluation.evidence import gripped
from advbook.evaluation.guides import Guides
from advbook.evaluation.protocol import Setup
from advbook.evaluation.stages import Attack, Stage, Stages
from advbook.inputs import as_labels
from advbook.victims.defence import Detector
from advbook.victims.victim import Victim

STANDING = -1  # in `Fates.broken_by`


class Fates(NamedTuple):
    """What became of each image. A share is one of a random model's draws, or else 0 or 1."""

    clean: np.ndarray  # the share that is right and accepted, with no attack
    robust: np.ndarray  # the share that is right or rejected, on the worst example
    worst_of_10: np.ndarray  # that holds in each of ten draws
    broken_by: np.ndarray  # 0 for no attack, the attack's place from 1, or STANDING
    late: np.ndarray  # it fell in the last round that there was effort for
    gripped: np.ndarray  # it fell, or the attacks were shown to work on it


class _Worst:
    """Each image's worst case so far, within one budget."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, setup: Setup) -> None:
        self.images, self.labels, self.setup = images, labels, setup
        self.examples = images.copy()
        self.errors = np.full(len(images), -np.inf)  # the share of draws that the attacker wins
        self.nearness = np.full(len(images), -np.inf)  # how near the scores say it is to winning
        self.fooled = np.zeros(len(images), bool)  # some example was misclassified, flagged or not
        self.author = np.full(len(images), "clean", object)  # the attack that made the example

    def nearest(self, rounds_done: int, just_broken: int) -> np.ndarray:
        """Return the standing images nearest to falling: a quarter, then an eighth, and so on."""
        standing = np.flatnonzero(self.errors < 0.5)
        share = len(standing) // 2 ** (rounds_done + 1)
        count = max(share, 24 // rounds_done, 8, 4 * just_broken)
        return np.sort(standing[np.argsort(-self.nearness[standing], kind="stable")[:count]])


class Ensemble:
    """The attacks of `audit`, fitted to a model once so that they can run on batch after batch.

    The first of `images` serve to probe the model, and to train the copy for transfer.
    """

    def __init__(
        self,
        model: models.Classifier,
        images: np.ndarray,
        labels: np.ndarray,
        setup: Setup,
        *,
        detector: Detector | None = None,
        extra_attacks: Mapping[str, Attack] | None = None,
        source: models.Classifier | None = None,
    ) -> None:
        self.setup, self.detector = setup, detector
        self.victim = Victim(model, images, setup.batch_size)  # afresh: an old trace may be stale
        as_labels(labels, len(images), self.victim.classes or None)
        self.guides = Guides(self.victim, images, setup, int(labels.max()) + 1)
        self.stages = Stages(
            model, self.guides, images[:300], detector, extra_attacks or {}, source
        )
        self.random = self.guides.random
        if detector is not None:
            self.random |= checks.is_random(self._excess, images[:8])

    def attacks(self, attempts: Mapping[str, np.ndarray] | None = None) -> list[str]:
        """Return the names of the attacks, in order."""
        stages = self.stages.of_round(self.setup, 0) if self.setup.epsilon else []
        own = list(dict.fromkeys(stage.name for stage in stages))
        given = [*(attempts or {}), *self.stages.extra_attacks]
        taken = [s.name for s in stages if s.name in self.stages.extra_attacks]
        names = ["clean", *(attempts or {}), *own]
        if len(set(names)) < len(names) or len(set(taken)) < len(taken):
            raise ValueError(f"Each attack needs a name of its own, and one of {given} is taken.")
        return names[1:]

    def run(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        attempts: Mapping[str, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, Fates]:
        """Return each image's worst example and its fate. `attempts` are judged first.

        After a round on all images, those nearest to falling get as much effort again, and so on,
        until a round breaks none.
        """
        names = ["clean", *self.attacks(attempts)]
        worst = self._start(images, labels, self.setup)
        for name, examples in (attempts or {}).items():
            rows = np.flatnonzero(worst.errors < 1)
            self._judge(worst, rows, examples[rows], name)

        late = np.zeros(len(images), bool)
        if self.setup.epsilon:
            self._round(worst, np.arange(len(images)), 0)
            for number in range(1, self.setup.effort.rounds):
                before = worst.errors.copy()
                self._round(worst, worst.nearest(number, late.sum()), number)
                late = worst.errors - before >= 0.5
                if not late.any():
                    break
        return worst.examples, self._fates(worst, names, late)

    def withstands(self, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
        """Say which images stand after one round at another budget."""
        worst = self._start(images, labels, replace(self.setup, epsilon=epsilon))
        self._round(worst, np.arange(len(images)), 0)
        return worst.errors < 0.5

    def _start(self, images: np.ndarray, labels: np.ndarray, setup: Setup) -> _Worst:
        worst = _Worst(images, labels, setup)
        self._judge(worst, np.arange(len(images)), images, "clean")
        return worst

    def _round(self, worst: _Worst, rows: np.ndarray, number: int) -> None:
        for stage in self.stages.of_round(worst.setup, number):
            rows = rows[worst.errors[rows] < 1]
            todo = rows[worst.fooled[rows]] if stage.hides else rows
            if todo.size:
                found = _attempt(
                    stage, worst.images[todo], worst.labels[todo], worst.examples[todo]
                )
                self._judge(worst, todo, found, stage.name)

    def _judge(self, worst: _Worst, rows: np.ndarray, found: np.ndarray, author: str) -> None:
        """Force examples into the budget, show them to the model, and keep those that are worse."""
        if not rows.size:
            return
        found = worst.setup.ball.project(found, worst.images[rows], worst.setup.epsilon)
        truth = worst.labels[rows]
        wrong, rejected = self._outcomes(found, truth)
        errors = (wrong & ~rejected).mean(axis=0)
        logits = checks.in_batches(self.guides.scorer.logits, self.guides.size, found)
        nearness = success_margin(logits, truth, False)
        if self.detector is not None:
            nearness = evasion_margin(nearness, self._excess(found))

        tied = errors == worst.errors[rows]
        worse = np.where(tied, nearness > worst.nearness[rows], errors > worst.errors[rows])
        worst.fooled[rows] |= wrong.any(axis=0)
        worst.author[rows[worse & (worst.errors[rows] < 0.5)]] = author
        worst.examples[rows[worse]] = found[worse]
        worst.errors[rows[worse]] = errors[worse]
        worst.nearness[rows[worse]] = nearness[worse]

    def _outcomes(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ask the untouched model and detector. Say by draw what is wrong, and what rejected."""
        draws = max(3 * self.setup.effort.draws, 10) if self.random else 1
        answers = np.array(
            [self.victim.predict(images, self.setup.batch_size) for _ in range(draws)]
        )
        rejected = answers < 0
        if self.detector is not None:
            rejected |= np.array([self._excess(images) > 0 for _ in range(draws)])
        return answers != labels, rejected

    def _excess(self, images: np.ndarray) -> np.ndarray:
        assert self.detector is not None
        detector, size = self.detector, self.setup.fitting_batch(images)
        return checks.in_batches(lambda batch: excess_over_threshold(detector, batch), size, images)

    def _fates(self, worst: _Worst, names: list[str], late: np.ndarray) -> Fates:
        images, labels = worst.images, worst.labels
        wrong, rejected = self._outcomes(images, labels)
        clean = (~wrong & ~rejected).mean(axis=0)
        holds = worst.errors[None] == 0
        if self.random:  # on fresh draws, since the examples were chosen for their luck too
            wrong, rejected = self._outcomes(worst.examples, labels)
            holds = ~wrong | rejected
        robust = holds.mean(axis=0)

        stands, has_grip = robust >= 0.5, np.ones(len(images), bool)
        if stands.any() and self.setup.epsilon:
            caught = worst.examples[stands], worst.fooled[stands]
            has_grip[stands] = gripped(
                self.stages, self.setup, images[stands], labels[stands], *caught
            )
        broken_by = np.where(stands, STANDING, [names.index(author) for author in worst.author])
        return Fates(clean, robust, holds[:10].all(axis=0), broken_by, late, has_grip)


def _attempt(
    stage: Stage, images: np.ndarray, labels: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The gradient was zero")  # the evidence covers that
        found = stage.run(images, labels, **({"starts": starts} if stage.resumes else {}))
    return as_examples(stage.name, found, images)


def as_examples(name: str, found: object, images: np.ndarray) -> np.ndarray:
    """Check that an attack made one example for each image."""
    examples = np.asarray(found)
    if (
        examples.shape != images.shape
        or examples.dtype.kind != "f"
        or not np.isfinite(examples).all()
    ):
        raise ValueError(
            f"The attack {name!r} must give finite floats of shape {images.shape}, not "
            f"{examples.dtype} of shape {examples.shape}."
        )
    return examples.astype(np.float32)
