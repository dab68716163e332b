"""What an attack aims at, and whether it got there. No attack reports on itself."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook import models
from advbook.attacks.norms import as_norm
from advbook.inputs import as_images, as_labels


def succeeded(
    model: models.Classifier, images: ArrayLike, labels: ArrayLike, *, targeted: bool = False
) -> np.ndarray:
    """Return True where the model's class is not the label or, if `targeted`, is the label."""
    logits = models.logits(model, images)
    hit = logits.argmax(axis=1) == as_labels(labels, *logits.shape)
    return hit if targeted else ~hit


def distance(images: ArrayLike, originals: ArrayLike, *, norm: str = "linf") -> np.ndarray:
    """Return the size of each image's perturbation."""
    after, before = as_images(images), as_images(originals)
    if after.shape != before.shape:
        raise ValueError(f"images have shape {after.shape}, but originals have {before.shape}.")
    difference = (after - before).reshape(len(after), np.prod(after.shape[1:]))
    return np.linalg.norm(difference, as_norm(norm).order, axis=1)


def log_odds(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return ln(p / (1 - p)), where p is the probability of the label.

    Cross-entropy is softplus of minus this, so their gradients lie on one line. But this one
    keeps its size when p rounds to 1, where the gradient of cross-entropy vanishes.
    """
    is_label = tf.one_hot(labels, logits.shape[-1], True, False)
    own = tf.reduce_sum(tf.where(is_label, logits, 0.0), axis=-1)
    return own - tf.reduce_logsumexp(tf.where(is_label, -np.inf, logits), axis=-1)


def lead(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return by how much the label's logit is above the best of the others."""
    is_label = tf.one_hot(labels, logits.shape[-1], True, False)
    own = tf.reduce_sum(tf.where(is_label, logits, 0.0), axis=-1)
    return own - tf.reduce_max(tf.where(is_label, -np.inf, logits), axis=-1)
