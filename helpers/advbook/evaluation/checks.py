"""Measurements that tell whether attacks work on a model. None of them trusts a gradient."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from advbook.attacks.boundary_normal import bisect
from advbook.attacks.losses import success_margin
from advbook.attacks.norms import PIXELS, feasible, peak_one
from advbook.batching import in_batches
from advbook.evaluation.protocol import Setup
from advbook.victims.victim import Victim, varies

_DIRECTIONS = 12
_RUNS = 12
_LENGTHS = (2.0, 1.0, 1.0, 0.5, 0.5, 0.25)  # of the steps along a gradient, in budgets


def is_random(answers: Callable[[np.ndarray], np.ndarray], images: np.ndarray) -> bool:
    """Say whether repeated calls differ by more than rounding."""
    return varies([answers(images).reshape(len(images), -1) for _ in range(_RUNS)])


def depends_on_batch(scores: Callable[[np.ndarray], np.ndarray], images: np.ndarray) -> bool:
    """Say whether other company changes the images' scores, beyond a shift or a common factor."""
    count = max(len(images) // 2, 1)
    own = images[:count]

    def beside(company: np.ndarray) -> np.ndarray:
        values = np.maximum(scores(np.concatenate([own, company]))[:count].astype(float), -1e9)
        values = np.where(values > -1e6, values - values.max(axis=1, keepdims=True), 0)
        return values / max(np.abs(values).mean(), 1e-30)

    first, again, other = beside(own), beside(own), beside(np.round(own[:1]).repeat(count, axis=0))
    noise, change = (np.median(np.abs(values - first).max(axis=1)) for values in (again, other))
    return bool(change > 5 * noise + 1e-3)


def scores_track_boundary(scorer: Victim, images: np.ndarray, setup: Setup, size: int) -> bool:
    """Say whether the margin falls to 0 on the way to a boundary. A decoy's jumps there."""
    rng = np.random.default_rng(setup.seed)
    logits = in_batches(scorer.logits, size, images)
    ends = np.concatenate(
        [np.roll(images, 1, axis=0), rng.random(images.shape, np.float32).round()]
    )
    starts, logits = np.tile(images, (2, 1, 1, 1)), np.tile(logits, (2, 1))
    labels = logits.argmax(axis=1)
    rows = np.flatnonzero(in_batches(scorer.logits, size, ends).argmax(axis=1) != labels)[:16]
    if not rows.size:
        return True

    def decide(batch: np.ndarray) -> np.ndarray:
        return in_batches(scorer.logits, size, batch).argmax(axis=1)

    edges, _ = bisect(decide, starts[rows], ends[rows], labels[rows])
    near = success_margin(in_batches(scorer.logits, size, edges), labels[rows], True)
    far = success_margin(logits[rows], labels[rows], True)
    return bool(np.median(near) < 0.5 * np.median(far))


class Grip(NamedTuple):
    """How well a gradient describes the scores around each image."""

    fine: np.ndarray  # its correlation with finite differences over a small part of the budget
    coarse: np.ndarray  # and over the whole budget
    gain: np.ndarray  # how much lower a few steps along it take the margin than random noise does
    useful: np.ndarray  # that is far beyond luck
    gradient: np.ndarray

    @property
    def agreement(self) -> np.ndarray:
        return np.maximum(self.fine, self.coarse)


class _Differences(NamedTuple):
    moves: Callable[[], Iterator[np.ndarray]]  # made afresh, since they are as large as the images
    changes: np.ndarray  # of the margin, over each move

    def match(self, gradient: np.ndarray) -> np.ndarray:
        """Return each image's correlation between the changes and what a gradient foretells."""
        scaled = peak_one(gradient)
        foretold = [np.einsum("ihwc,ihwc->i", move, scaled) for move in self.moves()]
        return _cosine(np.array(foretold, float), self.changes)


class Landscape:
    """The margin between the two best classes, measured around a random point near each image."""

    def __init__(self, scorer: Victim, images: np.ndarray, setup: Setup, size: int) -> None:
        self.scorer, self.images, self.setup, self.size = scorer, images, setup, size
        rng = np.random.default_rng(setup.seed)
        reach = setup.ball.spread(setup.epsilon, images.shape[1:]) if setup.ball.sparse else None
        offset = np.float32(reach or setup.epsilon) / 2 * setup.ball.start(rng, images.shape)
        self.points = np.clip(images + offset, 0, 1)
        ranks = np.argsort(in_batches(scorer.logits, size, self.points), axis=1)
        classes = np.arange(scorer.classes)
        self.weights = (ranks[:, -1:] == classes).astype(np.float32) - (ranks[:, -2:-1] == classes)

        self.spread = setup.ball.spread(setup.epsilon, images.shape[1:])
        self.signs = 2 * rng.integers(2, size=(_DIRECTIONS, *images.shape), dtype=np.int8) - 1

    @cached_property
    def by_chance(self) -> np.ndarray:
        return self._margins(self._around(self.images, self.spread))

    @cached_property
    def fine(self) -> _Differences:
        return self._differences(self.spread / 32)

    @cached_property
    def coarse(self) -> _Differences:
        return self._differences(self.spread)

    def gradient(self, guide: Victim, points: np.ndarray) -> np.ndarray:
        return in_batches(guide.jacobian, self.size, points, self.weights[:, None])[:, 0]

    def grip(self, guide: Victim) -> Grip:
        """Compare a guide's gradient with what was measured, and follow it for a few steps."""
        gradient = self.gradient(guide, self.points)
        ball, epsilon = self.setup.ball, self.setup.epsilon
        points, lowest = self.points, np.inf
        for step, length in enumerate(_LENGTHS[: 1 if guide.black_box else None]):
            downhill = feasible(-(self.gradient(guide, points) if step else gradient), points)
            points = ball.project(
                points + length * ball.stride(epsilon) * ball.step(downhill), self.images, epsilon
            )
            lowest = np.minimum(lowest, self._margins(points[None])[0])
        gain = self.by_chance.mean(axis=0) - lowest
        useful = gradient.any(axis=PIXELS) & (gain > 2.5 * self.by_chance.std(axis=0))
        return Grip(self.fine.match(gradient), self.coarse.match(gradient), gain, useful, gradient)

    def misses_values(self, gradient: np.ndarray, *, random: bool) -> bool:
        """Say whether the values whose gradient is zero matter all the same, on most images.

        Many small slopes hardly change a correlation, but they add up under an L-infinity budget.
        """
        if not (gradient == 0).any():
            return False
        tried = (self.coarse if random else self.fine).moves  # noise would drown the fine ones
        flat = gradient == 0
        changes = self._margins(np.clip(self.points + move * flat / 2, 0, 1) for move in tried())
        noise = self._margins([self.points] * (_DIRECTIONS if random else 1))
        effect = np.sqrt(np.square(changes - noise.mean(axis=0)).mean(axis=0))
        # Random signs add up as the square root of their number, and chosen ones as that number.
        missed = effect * np.sqrt(flat.sum(axis=PIXELS))
        seen = np.abs(next(tried()) / 2 * gradient).sum(axis=PIXELS)
        return bool(np.mean((effect > 2 * noise.std(axis=0)) & (missed > 0.03 * seen)) > 0.9)

    def _differences(self, length: float) -> _Differences:
        ahead, behind = (partial(self._around, self.points, way * length) for way in (1, -1))
        changes = self._margins(ahead()) - self._margins(behind())
        return _Differences(lambda: map(np.subtract, ahead(), behind()), changes)

    def _around(self, centres: np.ndarray, length: float) -> Iterator[np.ndarray]:
        """Yield the centres, moved in each of the random directions in turn."""
        return (np.clip(centres + np.float32(length) * signs, 0, 1) for signs in self.signs)

    def _margins(self, sets: Iterable[np.ndarray]) -> np.ndarray:
        logits = np.array([in_batches(self.scorer.logits, self.size, images) for images in sets])
        return (logits.astype(float) * self.weights).sum(axis=2)


def _cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare the columns. One that is all zeros is like no other."""
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / np.where(lengths > 0, lengths, np.inf)
