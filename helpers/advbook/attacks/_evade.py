"""Attacks that know the detector: be misclassified and score under its threshold at once."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook.attacks.loop import Loop, Reading
from advbook.attacks.losses import log_odds, margin
from advbook.attacks.network import finite
from advbook.attacks.norms import PIXELS, feasible, unit
from advbook.detectors import AdversarialVAE
from advbook.inputs import as_count, as_labels, as_number

_MARGIN = 0.05  # in logits, before an image counts as misclassified
_HEADROOM = 0.05  # stop at this share of the threshold; closer, the defender's noise catches some


def evade(
    detector: AdversarialVAE,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    epsilon: float,
    norm: str = "linf",
    method: str = "joint",
    weight: float = 0.5,
    draws: int = 2,
    steps: int = 100,
    step_size: float | None = None,
    restarts: int = 1,
    targeted: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
) -> np.ndarray:
    """Attack a detector and its classifier together; return each image's best iterate.

    That is the misclassified iterate with the lowest score. An image is left alone once it is
    well under the threshold, so attack again after changing the threshold.

    Args:
        method: "joint" follows one loss: the log-probability of a wrong answer, less `weight`
            times the score. "orthogonal" (Bryniarski et al.) follows the classifier's gradient
            until the image is misclassified and then the score's, each made orthogonal to
            the other.
        weight: The score's weight in the joint loss.
        draws: Fresh latent draws that each step's gradient is averaged over.
        step_size: The first step, `epsilon` by default. Later ones shrink linearly to 0.

    The other arguments are those of `pgd`. The start is always random.
    """
    if method not in ("joint", "orthogonal"):
        raise ValueError(f"method must be 'joint' or 'orthogonal', not {method!r}.")
    pixels = detector.as_images(images)
    limit = _HEADROOM * detector.require_threshold()
    draws, weight = as_count("draws", draws), as_number("weight", weight)
    towards = 1.0 if targeted else -1.0

    def probe(images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Reading:
        noise = tf.random.stateless_normal((tf.shape(images)[0], draws, detector.latent_dim), seed)
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(images)
            logits = detector.logits(images)
            score = detector.divergence(logits, detector.reconstruction_logits(images, noise))
            gain = towards * log_odds(logits, labels)
            joint = tf.math.log_sigmoid(gain) - weight * score
        ahead = towards * margin(logits, labels) - _MARGIN
        fooled = ahead > 0
        if method == "joint":
            gradient = feasible(tape.gradient(joint, images), images, tf)
        else:
            fool, hide = tape.gradient(gain, images), -tape.gradient(score, images)
            gradient = orthogonal_step(fool, hide, fooled, images)
        # A misclassified iterate has positive merit, and so ranks above all that are not.
        objective = tf.where(fooled, 1 / (tf.abs(score) + 1e-12), ahead)
        return Reading(finite(gradient), fooled & (score <= limit), objective)

    return Loop(probe, detector.image_shape, norm, stop_early=True, anneal=True).run(
        pixels,
        as_labels(labels, len(pixels), detector.logits.classes),
        epsilon=epsilon,
        steps=steps,
        step_size=epsilon if step_size is None else step_size,
        random_start=True,
        restarts=restarts,
        seed=seed,
        batch_size=batch_size,
    )


def orthogonal_step(
    fool: tf.Tensor, hide: tf.Tensor, fooled: tf.Tensor, images: tf.Tensor
) -> tf.Tensor:
    """Follow `hide` where an image is `fooled`, else `fool`, without moving along the other."""
    which = fooled[:, None, None, None]
    follow = feasible(tf.where(which, hide, fool), images, tf)
    spare = unit(tf.where(follow != 0, tf.where(which, fool, hide), 0.0))
    return follow - tf.reduce_sum(follow * spare, PIXELS, keepdims=True) * spare
