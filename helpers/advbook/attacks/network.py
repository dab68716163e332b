"""A white box: a classifier compiled once, that takes and returns NumPy arrays."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook import models
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_images, as_labels

NO_GRADIENT = "The model has no gradient with respect to its input. Try attacks.BPDA."


class Network:
    """Logits and input gradients. Each function is traced on first use, for any batch size."""

    def __init__(self, model: models.Classifier, image_shape: tuple[int, ...]) -> None:
        self.view = models.Logits(model, image_shape)
        self.classes, self.image_shape = self.view.classes, image_shape
        self.compiled: dict[Any, Any] = {}

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(self.view(images), (None, self.classes))

    def logits(self, images: np.ndarray) -> np.ndarray:
        return models.checked(self._run("logits", self, images).numpy())

    def value_and_gradient(
        self, loss: Callable[..., tf.Tensor], images: np.ndarray, *labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the logits, `loss(logits, *labels)` and its gradient, from one pass each way."""

        def trace(images: tf.Tensor, *labels: tf.Tensor) -> tuple[tf.Tensor, ...]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(images)
                logits = self(images)
                value = loss(logits, *labels)
            return logits, value, finite(tape.gradient(value, images))

        logits, value, gradient = self._run((loss, len(labels)), trace, images, *labels)
        return models.checked(logits.numpy()), value.numpy(), gradient.numpy()

    def jacobian(self, images: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradients of several weighted sums of logits, from one forward pass.

        `weights` has shape (count, sums, classes), and the result (count, sums, *image_shape).
        """

        def trace(images: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(images)
                logits = self(images)
            rows = tf.unstack(weights, axis=1)
            return tf.stack([finite(tape.gradient(logits, images, row)) for row in rows], axis=1)

        return self._run(weights.shape[1], trace, images, weights.astype(np.float32)).numpy()

    def _run(self, key: Any, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        if key not in self.compiled:
            specs = [tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in arrays]
            self.compiled[key] = tf.function(function).get_concrete_function(*specs)
        return self.compiled[key](*map(tf.convert_to_tensor, arrays))


_cached_network = lru_cache(maxsize=8)(Network)


def as_network(model: models.Classifier, image_shape: tuple[int, ...]) -> Network:
    # A trace follows a Keras model's weights, but would freeze whatever a function closes over.
    return (_cached_network if isinstance(model, keras.Model) else Network)(model, image_shape)


def prepare(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    targeted: bool,
    batch_size: int | None,
) -> tuple[Network, np.ndarray, np.ndarray]:
    """Check what every white-box attack is given. Without labels, the predictions stand in."""
    pixels = as_images(images)
    network = as_network(model, pixels.shape[1:])
    if labels is None:
        require_untargeted(targeted)
        labels = np.zeros(len(pixels), np.int64)
        for rows in batches(len(pixels), fitting_batch(pixels, batch_size), "Classifying"):
            labels[rows] = network.logits(pixels[rows]).argmax(axis=1)
    return network, pixels, as_labels(labels, len(pixels), network.classes)


def require_untargeted(targeted: bool) -> None:
    if targeted:
        raise ValueError("A targeted attack needs labels: the classes to reach.")


def finite(gradient: tf.Tensor | None) -> tf.Tensor:
    """Return the gradient with zeros for NaN and infinity."""
    if gradient is None:
        raise ValueError(NO_GRADIENT)
    return tf.where(tf.math.is_finite(gradient), gradient, 0.0)


def warn_of_zero_gradient(zero_gradient: np.ndarray) -> None:
    """Warn about the images that an attack failed on without ever seeing a gradient."""
    if zero_gradient.any():
        count = f"{zero_gradient.sum()} of {len(zero_gradient)}"
        warnings.warn(
            f"The gradient was zero or NaN throughout for {count} images, so "
            "the attack could not move them. That is no evidence of robustness.",
            RuntimeWarning,
            stacklevel=3,
        )


class Meter(keras.Model):
    """Wraps a Keras classifier, and counts the images that pass `forward` and `backward`.

    Attack the meter in place of the model, to measure the attack's cost from outside.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="meter")
        self.model, self.built = model, True
        self.forward = self.backward = 0

    def call(self, images: tf.Tensor) -> tf.Tensor:
        def counted(way: str, values: tf.Tensor) -> tf.Tensor:
            def add(array: np.ndarray) -> np.ndarray:
                setattr(self, way, getattr(self, way) + len(array))
                return array

            # Stateless, so that a pass whose result is unused is neither run nor counted.
            result = tf.numpy_function(add, [values], values.dtype, stateful=False)
            return tf.ensure_shape(result, values.shape)

        @tf.custom_gradient
        def gate(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            return counted("forward", values), lambda gradient: counted("backward", gradient)

        return self.model(gate(images), training=False)
