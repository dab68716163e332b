"""PixelDefend: move each value to the likeliest level nearby, before the classifier sees it."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from advbook.batching import never_alone
from advbook.detectors.likelihood import LikelihoodDetector
from advbook.inputs import as_count, as_epsilon, as_images, as_number
from advbook.models import PixelCNN
from advbook.models.mixture import TOP
from advbook.storage import fingerprint
from advbook.victims.defence import Bypass, announce


def purify(
    pixelcnn: PixelCNN,
    images: ArrayLike,
    *,
    epsilon: float,
    threshold: float | None = None,
    batch_size: int = 128,
) -> np.ndarray:
    """Round to 8 bits, then decode greedily, each value given those that are already purified.

    Args:
        pixelcnn: The density model, trained on clean images of this shape.
        epsilon: How far the purifier may move a value, in pixel units of [0, 1], which is not the
            attacker's budget. It is rounded down to a level of 255.
        threshold: Adaptive PixelDefend: leave alone the images with fewer bits per dimension. By
            default, all are purified.
        batch_size: Images that are decoded at a time, on all of the CPU's cores. An image that
            differs only in part from one of the last batch takes a part of the time.
    """
    pixels, levels = as_images(images), pixelcnn.levels(images)
    decoder = _decoder(pixelcnn, as_epsilon(epsilon, "linf"), fingerprint(pixelcnn.get_weights()))
    rows = np.arange(len(pixels))
    if threshold is not None:
        rows = rows[as_number("threshold", threshold) <= pixelcnn.bits_per_dim(pixels)]
    pixels[rows] = decoder.run(levels[rows], batch_size, "Purifying")
    return pixels


@lru_cache(maxsize=2)
def _decoder(pixelcnn: PixelCNN, epsilon: float, weights: str) -> Any:
    """Keep a decoder, with what it remembers, for as long as the `weights` are the same."""
    from advbook.models.decoding import Decoder  # only here, since Numba is slow to import

    return Decoder(pixelcnn, math.floor(epsilon * TOP + 1e-4))


class Purified(keras.Model):
    """`purify`, then a classifier, as one TensorFlow model that any attack can be aimed at.

    The purifier's true gradient is zero. So that no attack mistakes that for robustness, the
    gradient here is BPDA's. An image that the `threshold` lets through gets the classifier's own
    gradient.

    With a `threshold`, attack its `bypass()` as well, as the audit does.

    Args:
        classifier: The Keras model that is given the purified images.
        stand_in: A model that imitates the purifier, such as a trained `models.imitator`, and lends
            it its gradient. By default the gradient is the identity's.
        batch_size: Images that are decoded at a time, as in `purify`.
    """

    def __init__(
        self,
        classifier: keras.Model,
        pixelcnn: PixelCNN,
        *,
        epsilon: float,
        threshold: float | None = None,
        stand_in: keras.Model | None = None,
        batch_size: int = 128,
    ) -> None:
        super().__init__(name="purified")
        self.classifier, self.pixelcnn, self.stand_in = classifier, pixelcnn, stand_in
        self.threshold = None if threshold is None else as_number("threshold", threshold)
        self.epsilon = as_epsilon(epsilon, "linf")
        self.batch_size = as_count("batch_size", batch_size)
        self.supports_jit = False  # XLA cannot call the decoder
        self.built = True

    def stand_ins(self) -> dict[str, keras.Model]:
        """Return the same pipeline with the identity's gradient, if it has another."""
        if self.stand_in is None:
            return {}
        plain = Purified(
            self.classifier,
            self.pixelcnn,
            epsilon=self.epsilon,
            threshold=self.threshold,
            batch_size=self.batch_size,
        )
        return {"BPDA": plain}

    def bypass(self) -> Bypass | None:
        """Return the classifier and the detector to evade, for the purifier to stay off."""
        if self.threshold is None:
            return None
        detector = LikelihoodDetector(self.classifier, self.pixelcnn, threshold=self.threshold)
        return Bypass(self.classifier, detector)

    def call(self, images: Any) -> Any:
        announce(self, images)
        seen = self._purify(images)
        if self.threshold is not None:
            bits = ops.mean(
                never_alone(self.pixelcnn.bits, ops.round(images * TOP) / TOP), axis=(1, 2)
            )
            seen = ops.where(bits[:, None, None, None] < self.threshold, images, seen)
        return self.classifier(seen, training=False)

    def _purify(self, images: Any) -> Any:
        """Return the purified images. The stand-in runs only if a gradient is asked for."""
        import tensorflow as tf  # only here, since `purify` runs on any backend

        def decode(pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
            decoder = _decoder(self.pixelcnn, self.epsilon, fingerprint([weights]))
            return decoder.run(
                self.pixelcnn.levels(pixels.clip(0, 1)), self.batch_size, "Purifying"
            )

        @tf.custom_gradient
        def with_gradient(pixels: Any, purified: Any) -> tuple[Any, Callable[[Any], Any]]:
            def backward(upstream: Any) -> Any:
                if self.stand_in is None:
                    return upstream, None
                with tf.GradientTape(watch_accessed_variables=False) as tape:
                    tape.watch(pixels)
                    imitated = self.stand_in(pixels)
                return tape.gradient(imitated, pixels, upstream), None

            return tf.identity(purified), backward

        images = ops.convert_to_tensor(images, "float32")
        weights = tf.concat([tf.reshape(each, [-1]) for each in self.pixelcnn.weights], axis=0)
        purified = tf.numpy_function(decode, [tf.stop_gradient(images), weights], tf.float32)
        return with_gradient(images, tf.ensure_shape(purified, images.shape))
