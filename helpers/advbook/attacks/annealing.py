"""Projected ascent that reads its gradient at a noisy point, and lets the noise die away.

The gradient at a noisy point is, on average, that of a blurred loss. The blur hides the kinks and
plateaus that stall PGD. Once it is gone, the last steps settle on the real loss.
"""

import math
from typing import NamedTuple

import numpy as np

from advbook.attacks.losses import ANY, best_other, success_margin, towards
from advbook.attacks.norms import NORMS, Norm, feasible, per_image, unit
from advbook.victims.victim import Victim

_DECAY = 0.6  # of the momentum
_MOST_NOISE = 0.6  # more would leave nothing of the image
_COMMIT = 0.7  # with this much of a run left, a row that may take any class picks the leading one


class Tuning(NamedTuple):
    noise: float  # its first deviation, as a multiple of the norm's `spread`
    quiet: float  # the share of the steps that have none
    first_step: float  # in strides
    last_step: float
    short: float = math.inf  # a run of more steps than this takes smaller ones
    memory: float = 0.0  # the share of what the projection cut off that the next step gets back


TUNINGS = {
    NORMS["linf"]: Tuning(noise=1.25, quiet=0.2, first_step=2, last_step=0.04, short=20),
    NORMS["l2"]: Tuning(noise=7.5, quiet=0.3, first_step=1.5, last_step=0.04, short=20),
    NORMS["l1"]: Tuning(noise=5.5, quiet=0.3, first_step=3.5, last_step=0.08),
    NORMS["l0"]: Tuning(noise=5.5, quiet=0.45, first_step=4, last_step=1, memory=0.6),
}


class Reading(NamedTuple):
    """What one pass found, for each row."""

    images: np.ndarray  # where it was read
    inside: bool  # those are within the budget, as noise need not leave them
    margin: np.ndarray  # above 0, the attacker has what it wants
    gap: np.ndarray  # how far the row is from its own goal, in logits
    gradient: np.ndarray  # the way to close that gap


class Annealing:
    """The search for one batch. `remaining` is the share of the run to come, from 1 down to 0.

    Attributes:
        radius: Each row's budget, which the caller may change between steps.
        noise: Each row's multiple of the usual noise.
        boxed: The noise is kept within the budget, which only a box can do for every value.
    """

    def __init__(
        self,
        victim: Victim,
        ball: Norm,
        originals: np.ndarray,
        labels: np.ndarray,
        targets: np.ndarray,
        rng: np.random.Generator,
        *,
        tuning: Tuning,
        steps: int,
        radius: float,
        noise: float | np.ndarray,
        targeted: bool,
        eight_bit: bool,
    ) -> None:
        self.victim, self.ball, self.rng, self.tuning = victim, ball, rng, tuning
        self.targeted, self.eight_bit = targeted, eight_bit
        self.boxed = ball.order == math.inf
        self.originals, self.labels, self.targets = originals, labels, targets
        self.steps, self.scale = steps, min(self.tuning.short / steps, 1) ** 0.7
        self.images = self.aim = originals
        self.momentum = np.zeros_like(originals)
        self.radius = np.full(len(originals), radius, np.float32)
        self.noise = np.full(len(originals), noise, np.float32)

    def resume(self, examples: np.ndarray) -> None:
        """Start from these examples, with steps too small to undo them."""
        self.images = self.aim = examples
        self.scale *= 0.3

    def countdown(self) -> list[float]:
        """Return `remaining` for each step."""
        return np.linspace(0, 1, self.steps)[::-1].tolist()

    def read(self, remaining: float) -> Reading:
        """Take one pass forward and one back."""
        ball, radius, quiet = self.ball, per_image(self.radius), self.tuning.quiet
        images, inside = self.images, True
        if remaining > quiet and self.noise.any():
            inside = self.boxed
            first = (
                self.tuning.noise * per_image(self.noise) * ball.spread(radius, images.shape[1:])
            )
            deviation = np.minimum(first, _MOST_NOISE) * (remaining - quiet) / (1 - quiet)
            images = images + deviation * _uniform(self.rng, images.shape)
            images = ball.project(images, self.originals, radius) if inside else images.clip(0, 1)
        if inside and self.eight_bit:
            images = ball.to_8_bits(images, self.originals, radius)
        logits, ahead, gradient = self.victim.value_and_gradient(
            towards, images, self.labels, self.targets
        )
        margin = success_margin(logits, self.labels, self.targeted)
        if inside and self.eight_bit:  # an image between levels may have no 8-bit neighbour
            margin[~ball.holds(images, self.originals, radius)] = -np.inf
        if remaining < _COMMIT and not self.targeted:
            leaders = best_other(logits, self.labels)
            self.targets = np.where(self.targets == ANY, leaders, self.targets)
        if self.targeted:
            return Reading(images, inside, margin, -ahead, gradient)
        return Reading(images, inside, margin, ahead, -gradient)

    def step(self, gradient: np.ndarray, remaining: float, room: np.ndarray | None = None) -> None:
        """Move along the momentum, and project. The step covers any new `room` in the radius."""
        ball, tuning, radius = self.ball, self.tuning, per_image(self.radius)
        self.momentum *= _DECAY
        self.momentum += unit(gradient)
        direction = self.momentum
        if ball.order != math.inf:  # no part of the step's length may go where clipping undoes it
            direction = feasible(direction, self.originals if tuning.memory else self.images)
        strides = self.scale * tuning.first_step * remaining**2 + self.scale**0.5 * tuning.last_step
        length = strides * ball.stride(radius)
        if room is not None:
            length = np.maximum(length, ball.stride(per_image(room)))
        aim = self.images + length * ball.step(direction)
        if tuning.memory:
            aim += tuning.memory * (self.aim - self.images)
        self.aim, self.images = aim, ball.project(aim, self.originals, radius)

    def keep(self, going: np.ndarray) -> None:
        """Drop the other rows."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(self, name, value[going])


def _uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return noise of deviation 1. Random bytes cost a tenth of what Gaussian floats do."""
    levels = np.frombuffer(rng.bytes(math.prod(shape)), np.int8).reshape(shape)
    return (levels + np.float32(0.5)) / np.float32(73.9)
