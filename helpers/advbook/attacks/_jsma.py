"""JSMA: change few pixels, two at a time, where the Jacobian says that they matter most."""

import numpy as np
from numpy.typing import ArrayLike

from advbook import models
from advbook.attacks.common import prepare, warn_of_zero_gradient
from advbook.attacks.losses import log_odds, success_margin
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_share


def jsma(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    *,
    max_share: float = 0.145,
    darken: bool = False,
    targeted: bool = False,
    batch_size: int | None = None,
) -> np.ndarray:
    """The Jacobian-based saliency map attack, whose budget is a number of values and not a size.

    Each round sets to 1 the pair of values that most raises the target's probability and lowers
    the others' sum. Probabilities add up to 1, so that takes one gradient and no search over
    pairs. Unlike the paper, this weighs each slope by how far the value can still move.

    Args:
        max_share: The share of an image's values (pixels times channels) that may change.
        darken: Set values to 0 instead, which suits images that are mostly bright.
    """
    victim, pixels, classes = prepare(model, images, labels, targeted, batch_size)
    rounds = int(as_share("max_share", max_share) * np.prod(pixels.shape[1:])) // 2
    extreme, towards = 0.0 if darken else 1.0, 1 if targeted else -1
    zero_gradient = np.zeros(len(pixels), bool)
    for batch in batches(len(pixels), fitting_batch(pixels, batch_size), "JSMA"):
        found, goal = pixels[batch].copy(), classes[batch]
        values, rows = found.reshape(len(found), -1), np.arange(len(found))
        for step in range(rounds):
            logits, _, gradient = victim.value_and_gradient(log_odds, found[rows], goal[rows])
            gain = towards * gradient.reshape(len(rows), -1) * (extreme - values[rows])
            standing = success_margin(logits, goal[rows], targeted) <= 0
            if step == 0:
                zero_gradient[batch] = standing & ~gradient.any(axis=(1, 2, 3))
            pairs = np.argpartition(gain, -2, axis=1)[:, -2:]
            going = standing & (np.take_along_axis(gain, pairs, axis=1).sum(axis=1) > 0)
            rows = rows[going]
            values[rows[:, None], pairs[going]] = extreme
            if not rows.size:
                break
        pixels[batch] = found
    warn_of_zero_gradient(zero_gradient)
    return pixels
