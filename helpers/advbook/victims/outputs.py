"""Logits from any classifier, whether it returns logits or probabilities."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from advbook.batching import batches, fitting_batch, never_alone
from advbook.inputs import as_images

Classifier = Callable[[Any], Any]


class Logits:
    """A view of a classifier that returns logits. The classifier itself is not altered."""

    def __init__(self, model: Classifier, image_shape: Sequence[int]) -> None:
        self.model = model
        self._is_keras = isinstance(model, keras.Layer)
        self._quick_alone = getattr(model, "quick_alone", False)
        self._saw_softmax = False
        # Only probabilities are non-negative and sum to 1 on every image, noise included.
        count = 1 if self._quick_alone else 3
        probe = np.random.default_rng(0).random((count, *image_shape), np.float32)
        try:
            outputs = self._call(ops.convert_to_tensor(probe))
        except ValueError as error:
            raise ValueError(
                f"The model does not take images of shape {tuple(image_shape)}, read as "
                f"(height, width, channels): {error}"
            ) from error
        if len(outputs.shape) != 2 or outputs.shape[1] < 2:
            raise ValueError(
                "The model must return one score per class for two or more classes, but for "
                f"{count} images it returns shape {tuple(outputs.shape)}. For one logit z, return "
                "(0, z)."
            )
        values = ops.convert_to_numpy(outputs)
        self.classes: int = values.shape[1]
        self._take_log = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)
        self.from_probabilities = bool(self._take_log or self._saw_softmax)

    def __call__(self, images: Any, *, training: bool = False) -> Any:
        def run(batch: Any) -> Any:
            outputs = self._call(batch, training)
            return _invert_softmax(outputs) if self._take_log else outputs

        if training or (self._quick_alone and images.shape[0] == 1):
            return run(images)
        return never_alone(run, images)

    def _call(self, images: Any, training: bool = False) -> Any:
        model: Any = self.model
        outputs = model(images, training=training) if self._is_keras else model(images)
        if isinstance(outputs, (list, tuple, dict)):
            outputs, *others = keras.tree.flatten(outputs)
            if others:
                raise TypeError(
                    "The model has several outputs. Pass one that returns class scores."
                )
        while hasattr(outputs, "_keras_logits"):  # Keras leaves a softmax's input on its output
            outputs, self._saw_softmax = outputs._keras_logits, True
        return ops.cast(outputs, "float32")


def producer(values: Any) -> Any:
    """Return the TensorFlow operation that computed these values, or None outside a graph."""
    op = getattr(values, "op", None)
    while op is not None and op.type in ("Identity", "Cast"):
        op = op.inputs[0].op
    return op


def _invert_softmax(probabilities: Any) -> Any:
    """Return logits: the softmax's input where a TensorFlow graph shows it, else logarithms.

    Logarithms cannot recover a probability that has underflowed to 0, or its gradient.
    """
    op = producer(probabilities)
    if op is not None and op.type == "RealDiv" and op.inputs[1].shape[1:] == (1,):
        op = op.inputs[0].op  # exp(z) / sum(exp(z)), written out
    if op is not None and op.type in ("Softmax", "Exp"):
        return ops.cast(op.inputs[0], "float32")
    return ops.log(ops.maximum(probabilities, np.finfo(np.float32).tiny))


def logits(model: Classifier, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
    """Return the model's logits, one row per image."""
    pixels = as_images(images)
    view = Logits(model, pixels.shape[1:])
    result = np.empty((len(pixels), view.classes), np.float32)
    for batch in batches(len(pixels), fitting_batch(pixels, batch_size), "Classifying"):
        result[batch] = ops.convert_to_numpy(view(ops.convert_to_tensor(pixels[batch])))
    return checked(result)


def checked(outputs: np.ndarray) -> np.ndarray:
    """Return a model's outputs, unless they hold NaN, which every comparison would pass over."""
    if np.isnan(outputs).any():
        raise ValueError("The model returns NaN. Check its weights and its normalisation.")
    return outputs


def predict(model: Classifier, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
    """Return the model's class for each image."""
    return logits(model, images, batch_size=batch_size).argmax(axis=1)
