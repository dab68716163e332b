"""An attack that knows a PixelCNN's threshold: be misclassified, and stay likely."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook import models
from advbook.attacks.loop import Loop, Reading
from advbook.attacks.losses import margin
from advbook.attacks.network import finite, prepare
from advbook.batching import never_alone
from advbook.inputs import as_epsilon, as_number
from advbook.models.mixture import TOP

_HEADROOM = 0.1  # in bits per dimension; the penalty starts this far under the threshold


def stay_likely(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    *,
    pixelcnn: models.PixelCNN,
    threshold: float,
    epsilon: float,
    weight: float = 5.0,
    steps: int = 40,
    keep_black: bool = True,
    batch_size: int | None = None,
) -> np.ndarray:
    """Fool the bare `model` within an L-infinity budget, with bits per dimension under `threshold`.

    Such an image passes a likelihood detector, and adaptive PixelDefend leaves it alone. `weight`
    is the price of a bit too many, in logits. With `keep_black`, values at 0 stay there, since
    leaving 0 can cost many bits in one jump, which no gradient foresees.
    """
    network, pixels, classes = prepare(model, images, labels, False, batch_size)
    pixelcnn.levels(pixels[:1])  # refuses images of another size
    threshold, weight = as_number("threshold", threshold), as_number("weight", weight)

    def probe(images: tf.Tensor, labels: tf.Tensor, _: tf.Tensor) -> Reading:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            rounded = tf.round(images * TOP) / TOP + (images - tf.stop_gradient(images))
            bits = tf.reduce_mean(never_alone(pixelcnn.bits, rounded), axis=(1, 2))
            ahead = -margin(network(images), labels)
            gain = tf.minimum(ahead, 1.0) - weight * tf.nn.relu(bits - threshold + _HEADROOM)
        gradient = tf.where(
            (images > 0) | (not keep_black), finite(tape.gradient(gain, images)), 0.0
        )
        return Reading(gradient, (ahead > 1e-3) & (bits < threshold - 1e-3), gain)

    return Loop(probe, network.image_shape, "linf", stop_early=True, anneal=True).run(
        pixels,
        classes,
        epsilon=epsilon,
        steps=steps,
        step_size=as_epsilon(epsilon, "linf") / 4,
        random_start=False,
        restarts=1,
        seed=0,
        batch_size=batch_size,
    )
