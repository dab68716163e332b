"""The distribution of one pixel: a mixture of logistic curves, binned into 256 levels.

The channels share the choice of component, and the mean of each later channel moves in step with
the earlier channels' errors. So one pass of a network describes red, green and blue together.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

TOP = 255
MIDDLE, STRETCH = TOP / 2, 32  # a mean is MIDDLE + STRETCH * output
LOG_SCALES = (-2.5, 7.0)  # the narrowest and the widest


def parameter_count(channels: int) -> int:
    """Return how many numbers describe one component: weight, means, scales and couplings."""
    return 1 + 2 * channels + channels * (channels - 1) // 2


def offsets(channels: int, components: int) -> np.ndarray:
    """Return what is added to a network's outputs: scales from narrow to wide, and couplings."""
    usual = [1 / later for first in range(channels) for later in range(first + 1, channels)]
    weights_and_means = np.zeros((1 + channels) * components)
    scales = np.tile(np.linspace(1, 4, components), channels)
    return np.concatenate([weights_and_means, scales, np.repeat(usual, components)])


class Mixture(NamedTuple):
    """The channels that are still to come. Each tensor ends in an axis of components."""

    logits: Any
    means: list[Any]  # in levels
    steepness: list[Any]  # one over the scale
    couplings: list[Any]  # of the first channel to each later one, then of the second, and so on
    shifts: list[Any]  # how far the channels so far have moved each mean

    @classmethod
    def read(cls, outputs: Any, channels: int) -> "Mixture":
        """Interpret a network's outputs. Zeros mean mid-grey, with scales from narrow to wide."""
        count = parameter_count(channels)
        usual = ops.convert_to_tensor(offsets(channels, outputs.shape[-1] // count), outputs.dtype)
        logits, *rest = ops.split(outputs + usual, count, axis=-1)
        means = [MIDDLE + STRETCH * mean for mean in rest[:channels]]
        steepness = [ops.exp(-ops.clip(s, *LOG_SCALES)) for s in rest[channels : 2 * channels]]
        return cls(logits, means, steepness, rest[2 * channels :], [0.0] * channels)

    def given(self, level: Any) -> "Mixture":
        """Return the mixture for the later channels, once the next one is known.

        The logits become ln P(component, channels so far), which is Bayes's rule unnormalised.
        """
        level = level[..., None]
        error, steep, later = level - self.means[0], self.steepness[0], len(self.means) - 1
        middle = (error - self.shifts[0]) * steep
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cannot cancel.
        # The bins of 0 and 255 take in the tails.
        upper = ops.where(level < TOP, ops.log_sigmoid(middle + steep / 2), 0.0)
        lower = ops.where(level > 0, ops.log_sigmoid(steep / 2 - middle), 0.0)
        width = ops.where((level > 0) & (level < TOP), ops.log(-ops.expm1(-steep)), 0.0)
        shifts = [s + c * error for s, c in zip(self.shifts[1:], self.couplings, strict=False)]
        logits = self.logits + upper + lower + width
        return Mixture(logits, self.means[1:], self.steepness[1:], self.couplings[later:], shifts)

    def log_probability(self, levels: Any) -> Any:
        """Return ln P of whole pixels, whose channels are the last axis of `levels`."""
        mixture = self
        for level in ops.unstack(levels, axis=-1):
            mixture = mixture.given(level)
        return ops.logsumexp(mixture.logits, axis=-1) - ops.logsumexp(self.logits, axis=-1)

    def likeliest(self, centre: Any, radius: int) -> Any:
        """Return the next channel's most probable level within `radius` of `centre`."""
        moves = ops.cast(ops.arange(-radius, radius + 1), centre.dtype)
        levels = ops.clip(ops.reshape(moves, (-1, *[1] * ops.ndim(centre))) + centre, 0, TOP)
        best = ops.argmax(ops.logsumexp(self.given(levels).logits, axis=-1), axis=0)
        return ops.clip(centre + ops.take(moves, best), 0, TOP)
