"""Functions of the logits that attacks climb. Each is higher when the label is more likely."""

import numpy as np
import tensorflow as tf

from advbook.victims.victim import IN_NUMPY, Loss

# An example must clear the boundary by this share of its logits' size to count during a
# search, so that it is still across when another batch size rounds differently.
CLEARANCE = 1e-5
ANY = -1  # in place of a target: any wrong class will do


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


def towards(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Return by how much the label is ahead of each target, or `log_odds` where that is ANY."""
    own, others = _split(logits, labels)
    any_other = tf.reduce_logsumexp(others, axis=-1)
    return own - tf.where(targets == ANY, any_other, _split(logits, targets)[0])


def _towards_with_slope(
    logits: np.ndarray, labels: np.ndarray, targets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    is_label = labels[:, None] == np.arange(logits.shape[1])
    others = np.where(is_label, -np.inf, logits)
    if targets is not None:
        aimed = (targets[:, None] == ANY) | (targets[:, None] == np.arange(logits.shape[1]))
        others = np.where(aimed, others, -np.inf)
    top = others.max(axis=1, keepdims=True)
    shares = np.exp(others - top)
    total = shares.sum(axis=1, keepdims=True)
    return logits[is_label] - (top + np.log(total))[:, 0], is_label - shares / total


# Beside a small PyTorch model, a call to TensorFlow would be a tenth of each step.
IN_NUMPY[log_odds] = IN_NUMPY[towards] = _towards_with_slope


def hinge(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return -ln(1 - p), which flattens out once the answer is wrong.

    Averaged over a random model's draws, it spends the budget on those that are still right.
    """
    return tf.nn.softplus(log_odds(logits, labels))


def dlr(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor | None = None) -> tf.Tensor:
    """Return the label's margin over a target (the best by default), over the top logits' spread.

    Shifting or scaling the logits leaves this ratio alone. It needs four classes; with fewer, the
    margin itself is returned.
    """
    own, others = _split(logits, labels)
    gap = own - (tf.reduce_max(others, axis=-1) if targets is None else _split(logits, targets)[0])
    if logits.shape[-1] < 4:
        return gap
    top = tf.math.top_k(logits, 4).values
    spread = top[:, 0] - (top[:, 2] + top[:, 3]) / 2
    masked = spread > 1e6 * (tf.abs(top[:, 0]) + tf.abs(top[:, 1]))  # one of the four is no class
    return gap / tf.where(masked | (spread == 0), 1.0, spread)


def success_margin(logits: np.ndarray, labels: np.ndarray, targeted: bool) -> np.ndarray:
    """Return how far past the boundary each image is, in logits. Above 0, the attack has won."""
    is_label = labels[:, None] == np.arange(logits.shape[1])
    ahead = logits[is_label] - np.where(is_label, -np.inf, logits).max(axis=1)
    return (ahead if targeted else -ahead) - CLEARANCE * scale(logits)


def scale(logits: np.ndarray) -> np.ndarray:
    """Return the size of each image's logits. A masked class, at -inf or so, hardly counts."""
    two_best = np.abs(np.partition(logits, -2, axis=1)[:, -2:]).max(axis=1)
    return np.minimum(np.abs(logits).max(axis=1), 100 * two_best)


def evasion_margin(past_boundary: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Join a `success_margin` and a detector's excess over its threshold. Above 0, both are won.

    Any misclassified image ranks above all that are not, and then the lower score is the better.
    """
    hidden = np.nextafter(-np.arctan(excess.astype(float)), 1)  # at the threshold is not flagged
    return np.where(past_boundary > 0, hidden, past_boundary - 2)


def own_loss(loss: str | Loss) -> Loss:
    """Return a caller's loss, which must give one value for each image."""
    if not callable(loss):
        raise ValueError(f"loss must be a name that the attack knows or a function, not {loss!r}.")

    def checked(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        values = loss(logits, labels)
        if not tf.is_tensor(values) or values.shape.rank != 1:
            raise ValueError("loss(logits, labels) must return a tensor of one value per image.")
        return values

    return checked


def ranked_targets(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's other classes, from the most likely to the least."""
    is_label = labels[:, None] == np.arange(logits.shape[1])
    return np.argsort(np.where(is_label, np.inf, -logits), axis=1, kind="stable")[:, :-1]


def best_other(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's likeliest class other than its label."""
    return np.where(labels[:, None] == np.arange(logits.shape[1]), -np.inf, logits).argmax(axis=1)


def _split(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    is_label = tf.one_hot(labels, logits.shape[-1], True, False)
    own = tf.reduce_sum(tf.where(is_label, logits, 0.0), axis=-1)
    return own, tf.where(is_label, -np.inf, logits)
