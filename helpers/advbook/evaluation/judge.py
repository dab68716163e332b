"""The judge: force examples into the budget, ask the untouched model, and keep the worst case."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from advbook.attacks.losses import evasion_margin, success_margin
from advbook.batching import in_batches
from advbook.detectors.threshold import excess_over_threshold
from advbook.evaluation import checks
from advbook.evaluation.protocol import Setup
from advbook.victims.defence import Detector
from advbook.victims.victim import Victim


class Outcomes(NamedTuple):
    """What the model and its detector said, with a row for each draw."""

    answers: np.ndarray
    wrong: np.ndarray
    rejected: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """The share of draws that the attacker wins."""
        return (self.wrong & ~self.rejected).mean(axis=0)


class Judge:
    """The model and its detector, exactly as they were given."""

    def __init__(
        self, victim: Victim, detector: Detector | None, images: np.ndarray, setup: Setup
    ) -> None:
        self.victim, self.detector, self.setup = victim, detector, setup
        few = images[: max(setup.fitting_batch(images) // 4, 2)][:32]
        self.model_is_random = self.random = checks.is_random(victim.view.answers, few)
        if detector is not None:
            self.random |= checks.is_random(self.excess, images[:8])

    def ask(self, images: np.ndarray, labels: np.ndarray) -> Outcomes:
        draws = range(max(3 * self.setup.effort.draws, 10) if self.random else 1)
        answers = np.array([self.victim.predict(images, self.setup.batch_size) for _ in draws])
        rejected = answers < 0
        if self.detector is not None and len(images):
            rejected |= np.array([self.excess(images) > 0 for _ in draws])
        return Outcomes(answers, answers != labels, rejected)

    def excess(self, images: np.ndarray) -> np.ndarray:
        """Return by how much the detector's scores are over its threshold."""
        assert self.detector is not None
        detector, size = self.detector, self.setup.fitting_batch(images)
        return in_batches(lambda batch: excess_over_threshold(detector, batch), size, images)


@dataclass
class Worst:
    """Each image's worst case so far, within one budget."""

    judge: Judge
    images: np.ndarray
    labels: np.ndarray
    setup: Setup

    def __post_init__(self) -> None:
        self.clean = self.judge.ask(self.images, self.labels)
        self.examples, self.answers = self.images.copy(), self.clean.answers[0].copy()
        self.errors = self.clean.errors
        # Some example was misclassified, flagged or not.
        self.fooled = self.clean.wrong.sum(axis=0) > 0
        self.author = np.full(len(self.images), "clean", object)  # the attack that made the example
        self.scorer: Victim | None = None
        self.nearness = np.full(len(self.images), -np.inf)  # to winning, by the scorer
        self.clean_nearness = self.nearness.copy()

    @property
    def standing(self) -> np.ndarray:
        return np.flatnonzero(self.errors < 0.5)

    @property
    def open(self) -> np.ndarray:
        """The images that an attack could make worse."""
        return np.flatnonzero(self.errors < 1)

    def score_with(self, scorer: Victim) -> None:
        """From now on, of two examples that are as often wrong, keep the nearer to winning."""
        self.scorer, rows = scorer, self.open
        self.clean_nearness[rows] = self._nearness(self.images[rows], rows)
        self.nearness[rows] = self._nearness(self.examples[rows], rows)

    def offer(self, rows: np.ndarray, found: np.ndarray, author: str) -> None:
        """Keep the examples that are worse for the model than those before."""
        if not rows.size:
            return
        found = self.setup.ball.project(found, self.images[rows], self.setup.epsilon)
        outcomes, nearness = self.judge.ask(found, self.labels[rows]), np.zeros(len(rows))
        errors = outcomes.errors
        nearness[errors < 1] = self._nearness(found[errors < 1], rows[errors < 1])

        tied = errors == self.errors[rows]
        worse = np.where(tied, nearness > self.nearness[rows], errors > self.errors[rows])
        self.fooled[rows] |= outcomes.wrong.any(axis=0)
        self.author[rows[worse & (self.errors[rows] < 0.5)]] = author
        self.examples[rows[worse]] = found[worse]
        self.answers[rows[worse]] = outcomes.answers[0, worse]
        self.errors[rows[worse]] = errors[worse]
        self.nearness[rows[worse]] = nearness[worse]

    def nearest_first(self) -> np.ndarray:
        """Return the images that stand, beginning with those nearest to falling."""
        standing = self.standing
        return standing[np.argsort(-self.nearness[standing], kind="stable")]

    def _nearness(self, examples: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.scorer is None or not rows.size:
            return np.full(len(rows), -np.inf)
        logits = in_batches(self.scorer.logits, self.setup.fitting_batch(examples), examples)
        nearness = success_margin(logits, self.labels[rows], False)
        if self.judge.detector is None:
            return nearness
        return evasion_margin(nearness, self.judge.excess(examples))
