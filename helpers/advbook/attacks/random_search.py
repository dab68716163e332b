"""Random search: propose a change, ask the model, and keep the change if it helps."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advbook.attacks.common import as_starts
from advbook.attacks.losses import evasion_margin, success_margin
from advbook.attacks.norms import Norm
from advbook.attacks.oracle import consult
from advbook.batching import batches, fitting_batch
from advbook.detectors.threshold import excess_over_threshold
from advbook.inputs import as_generator
from advbook.victims.defence import Detector

_HALVE_AFTER = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # of 10,000 queries


@dataclass(frozen=True)
class RandomSearch:
    """`start` and `propose` return changes in strides of the budget, before any projection."""

    ball: Norm
    epsilon: float
    queries: int
    start: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    propose: Callable[[np.random.Generator, np.ndarray, int], np.ndarray]
    detector: Detector | None
    stop_early: bool
    targeted: bool

    def run(
        self,
        model: Callable[[Any], Any],
        pixels: np.ndarray,
        labels: ArrayLike | None,
        starts: ArrayLike | None,
        seed: int,
        batch_size: int | None,
    ) -> np.ndarray:
        """Attack checked images, and write each one's best example over it."""
        ball, epsilon, rng = self.ball, self.epsilon, as_generator(seed)
        size, given = fitting_batch(pixels, batch_size), as_starts(starts, pixels)
        oracle, classes, answers = consult(model, pixels, labels, self.targeted, size)
        if epsilon == 0 or not len(pixels):
            return pixels
        if answers.ndim == 1:
            raise ValueError(
                "Random search needs scores, and the model returns classes. Use hop_skip_jump."
            )

        enough, stride = 0 if self.stop_early else np.inf, ball.stride(epsilon)
        for batch in batches(len(pixels), size, "Random search"):
            rows = np.arange(len(pixels))[batch]
            rows = rows[self._objective(pixels[rows], answers[rows], classes[rows]) <= enough]
            originals, best = pixels[rows], np.full(len(rows), -np.inf)
            if given is None:
                change = self.start(rng, originals.shape)
            else:
                change = (ball.project(given[rows], originals, epsilon) - originals) / stride
            for query in range(self.queries - 1):
                if not rows.size:
                    break
                trial = self.propose(rng, change, query) if query else change
                shown = ball.project(originals + stride * trial, originals, epsilon)
                value = self._objective(shown, oracle.ask(shown, rows), classes[rows])
                kept = value >= best  # a tie too, so that the search wanders over a plateau
                change[kept] = trial[kept]
                best[kept] = value[kept]
                pixels[rows[kept]] = shown[kept]
                if not (going := best <= enough).all():
                    rows, best = rows[going], best[going]
                    originals, change = originals[going], change[going]
        return pixels

    def _objective(self, shown: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        past_boundary = success_margin(answers, labels, self.targeted)
        if self.detector is None:
            return past_boundary
        excess, fooled = np.zeros(len(shown)), past_boundary > 0
        if fooled.any():
            excess[fooled] = excess_over_threshold(self.detector, shown[fooled])
        return evasion_margin(past_boundary, excess)


def halved(query: int, horizon: int) -> float:
    """Return the share of its first size that a proposal has by this query."""
    return 0.5 ** bisect_left(_HALVE_AFTER, query * 10_000 / horizon)


def signs(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return (2 * rng.integers(2, size=shape) - 1).astype(np.float32)
