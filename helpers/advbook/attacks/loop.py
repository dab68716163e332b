"""The one gradient loop. An attack supplies a probe, which says where to go from an image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from advbook.attacks.common import warn_of_zero_gradient
from advbook.attacks.norms import NORMS, PIXELS, as_norm
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_count, as_epsilon, as_number


class Reading(NamedTuple):
    """What a probe finds, for each image."""

    success: np.ndarray  # the attacker has what it wants
    objective: np.ndarray  # ranks iterates that are equal in success; higher is better
    gradient: np.ndarray | None = None  # the way to go


# (images, labels, whether the gradient is needed) -> Reading
Probe = Callable[[np.ndarray, np.ndarray, bool], Reading]


class _Best:
    """Each image's best iterate so far: success first, then the objective."""

    def __init__(self, images: np.ndarray) -> None:
        self.images = images.copy()
        self.success = np.zeros(len(images), bool)
        self.objective = np.full(len(images), -np.inf)
        self.had_gradient = np.zeros(len(images), bool)

    def offer(self, rows: np.ndarray, images: np.ndarray, reading: Reading) -> None:
        higher = reading.objective >= self.objective[rows]
        better = np.where(reading.success == self.success[rows], higher, reading.success)
        self.images[rows[better]] = images[better]
        self.success[rows[better]] = reading.success[better]
        self.objective[rows[better]] = reading.objective[better]


@dataclass(kw_only=True)
class Loop:
    """Projected gradient ascent. `anneal` shrinks the step linearly to 0; `pgd` has the rest."""

    epsilon: float
    norm: str
    steps: int
    step_size: float | None
    random_start: bool = True
    restarts: int = 1
    stop_early: bool = True
    keep_best: bool = True
    anneal: bool = False
    decay: float = 0.0
    seed: int = 0
    batch_size: int | None = None

    def __post_init__(self) -> None:
        self.ball = as_norm(self.norm, NORMS)
        self.epsilon = as_epsilon(self.epsilon, self.norm)
        self.decay = as_number("decay", self.decay)

    def run(self, probe: Probe, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Attack checked images in batches, and keep each image's best result over the restarts."""
        ball, step_sizes = self.ball, self._step_sizes()
        restarts, seed = as_count("restarts", self.restarts), as_count("seed", self.seed, minimum=0)
        size = fitting_batch(images, self.batch_size)
        if self.epsilon == 0:
            return images
        if restarts > 1 and not self.random_start:
            raise ValueError("Without random_start, every restart would repeat the first.")

        best = _Best(images)
        for restart in range(restarts):
            (rng,) = np.random.default_rng([seed, restart]).spawn(1)
            todo = np.flatnonzero(~(best.success & self.stop_early))
            for batch in batches(len(todo), size, f"Attack {restart + 1}/{restarts}"):
                rows = todo[batch]
                start = originals = images[rows]
                if self.random_start:
                    offset = ball.stride(self.epsilon) * ball.start(rng, originals.shape)
                    start = ball.project(originals + offset, originals, self.epsilon)
                self._ascend(probe, start, originals, labels[rows], step_sizes, rows, best)
        warn_of_zero_gradient(~best.had_gradient & ~best.success)
        return best.images

    def _step_sizes(self) -> list[float]:
        epsilon, steps = self.epsilon, as_count("steps", self.steps)
        first = self.ball.travel * self.ball.stride(epsilon) / steps
        if self.step_size is not None:
            first = as_number("step_size", self.step_size, positive=epsilon > 0)
        return [first * (1 - self.anneal * step / steps) for step in range(steps)]

    def _ascend(
        self,
        probe: Probe,
        images: np.ndarray,
        originals: np.ndarray,
        labels: np.ndarray,
        step_sizes: list[float],
        rows: np.ndarray,
        best: _Best,
    ) -> None:
        """Attack one batch, whose places in `best` are `rows`."""
        ball, velocity = self.ball, np.zeros_like(images)
        for step_size in step_sizes:
            reading = probe(images, labels, True)
            assert reading.gradient is not None
            direction = reading.gradient
            if not best.had_gradient[rows].all():
                best.had_gradient[rows] |= direction.any(axis=PIXELS)
            done = reading.success & self.stop_early
            if self.keep_best:
                best.offer(rows, images, reading)
            elif done.any():
                best.offer(rows[done], images[done], Reading(done[done], reading.objective[done]))
            if self.decay:
                total = np.abs(direction).sum(axis=PIXELS, keepdims=True)
                direction = velocity = self.decay * velocity + direction / np.maximum(total, 1e-37)
            images = ball.project(
                images + step_size * ball.step(direction), originals, self.epsilon
            )
            if done.all():
                return
            if done.any():
                rows, labels, velocity = rows[~done], labels[~done], velocity[~done]
                images, originals = images[~done], originals[~done]
        if self.keep_best or self.restarts > 1 or not best.had_gradient[rows].all():
            best.offer(rows, images, probe(images, labels, False))
        else:  # the last iterate is the result, whatever a pass would say about it
            best.images[rows] = images
