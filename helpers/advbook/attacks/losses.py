"""Functions of the logits that attacks climb. Each is higher when the label is more likely."""

import numpy as np
import tensorflow as tf

# An example must clear the boundary by this share of its largest logit to count during a
# search, so that it is still across when another batch size rounds differently.
CLEARANCE = 1e-5


def log_odds(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return ln(p / (1 - p)), where p is the probability of the label.

    Cross-entropy is softplus of minus this, so their gradients lie on one line. But this one
    keeps its size when p rounds to 1, where the gradient of cross-entropy vanishes.
    """
    own, others = _split(logits, labels)
    return own - tf.reduce_logsumexp(others, axis=-1)


def margin(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return by how much the label's logit is above the best of the others."""
    own, others = _split(logits, labels)
    return own - tf.reduce_max(others, axis=-1)


def dlr(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor | None = None) -> tf.Tensor:
    """Return the label's lead over a rival (the best by default), over the top logits' spread.

    Shifting or scaling the logits leaves this ratio alone. It needs four classes; with fewer, the
    lead itself is returned.
    """
    own, others = _split(logits, labels)
    gap = own - (tf.reduce_max(others, axis=-1) if targets is None else _split(logits, targets)[0])
    if logits.shape[-1] < 4:
        return gap
    top = tf.math.top_k(logits, 4).values
    return tf.math.divide_no_nan(gap, top[:, 0] - (top[:, 2] + top[:, 3]) / 2)


def success_margin(logits: np.ndarray, labels: np.ndarray, targeted: bool) -> np.ndarray:
    """Return how far past the boundary each image is, in logits. Above 0, the attack has won."""
    is_label = labels[:, None] == np.arange(logits.shape[1])
    ahead = logits[is_label] - np.where(is_label, -np.inf, logits).max(axis=1)
    return (ahead if targeted else -ahead) - CLEARANCE * np.abs(logits).max(axis=1)


def ranked_targets(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's other classes, from the most likely to the least."""
    is_label = labels[:, None] == np.arange(logits.shape[1])
    return np.argsort(np.where(is_label, np.inf, -logits), axis=1, kind="stable")[:, :-1]


def _split(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    is_label = tf.one_hot(labels, logits.shape[-1], True, False)
    own = tf.reduce_sum(tf.where(is_label, logits, 0.0), axis=-1)
    return own, tf.where(is_label, -np.inf, logits)
