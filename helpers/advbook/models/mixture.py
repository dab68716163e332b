"""The distribution of one pixel: a mixture of logistic curves, binned into 256 levels.

The channels share the choice of component, and the mean of each later channel moves in step with
the earlier channels' errors. So one pass of a network describes red, green and blue together.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

TOP = 255
_FAR = 1e6  # stands for infinity, in levels


def parameter_count(channels: int) -> int:
    """Return how many numbers describe one component: weight, means, scales and couplings."""
    return 1 + 2 * channels + channels * (channels - 1) // 2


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
        logits, *rest = ops.split(outputs, parameter_count(channels), axis=-1)
        spread = ops.convert_to_tensor(np.linspace(1, 4, logits.shape[-1]), outputs.dtype)
        means = [TOP / 2 + 32 * mean for mean in rest[:channels]]
        scales = [ops.clip(scale + spread, -2.5, 7.0) for scale in rest[channels : 2 * channels]]
        usual = [1 / later for first in range(channels) for later in range(first + 1, channels)]
        couplings = [a + b for a, b in zip(rest[2 * channels :], usual, strict=True)]
        return cls(logits, means, [ops.exp(-s) for s in scales], couplings, [0.0] * channels)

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
        mean, weights = self.means[0] + self.shifts[0], ops.softmax(self.logits)
        offsets = ops.convert_to_tensor(np.arange(-radius, radius + 2) - 0.5, mean.dtype)
        edges = centre[..., None] + offsets
        # A sigmoid near 1 has no digits left for differences, so a component that lies below the
        # window is measured from its other end.
        side = 1 - 2 * ops.cast(mean < centre[..., None], mean.dtype)
        below = self._below(ops.where(edges < 0, -_FAR, ops.where(edges > TOP, _FAR, edges)), side)
        # Where all probabilities underflow, the level nearest to the mean wins.
        distance = ops.abs(edges[..., 1:] - 0.5 - ops.sum(weights * mean, axis=-1, keepdims=True))
        best = ops.argmax(below[..., 1:] - below[..., :-1] - 1e-35 * distance, axis=-1)
        return ops.clip(centre + ops.cast(best, mean.dtype) - radius, 0, TOP)

    def quantile(self, share: Any) -> Any:
        """Return the next channel's level at this share of its distribution, to draw from it."""
        below = self._below(ops.convert_to_tensor(np.arange(TOP) + 0.5, share.dtype), 1.0)
        return ops.sum(ops.cast(below < share[..., None], share.dtype), axis=-1)

    def _below(self, edges: Any, side: Any) -> Any:
        """Return P(level < edge), less the whole weight of the components whose `side` is -1."""
        mean, steep = self.means[0] + self.shifts[0], side * self.steepness[0]
        curves = ops.sigmoid((edges[..., None, :] - mean[..., None]) * steep[..., None])
        return ops.sum((side * ops.softmax(self.logits))[..., None] * curves, axis=-2)
