"""Views of a defence that give any white-box attack a useful gradient."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from advbook import models

# TensorFlow operations whose gradient is missing or zero everywhere.
_FLAT = {"Ceil", "Floor", "FloorDiv", "Rint", "Round", "Sign", "StopGradient"}
_OPAQUE = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class BPDA(keras.Model):
    """The model as it is going forward, but with the identity for steps that have no gradient.

    Those steps are found in the traced model: rounding, casts to integers or booleans and back,
    stopped gradients and NumPy functions. Each must keep its input's shape, and one inside a
    nested `tf.function` is not seen. `bridged` names those of the latest trace.
    """

    def __init__(self, model: models.Classifier, image_shape: tuple[int, ...]) -> None:
        super().__init__(name="bpda")
        self.view, self.built = models.Logits(model, image_shape), True
        self.bridged = ""
        tf.function(self.call).get_concrete_function(tf.TensorSpec((None, *image_shape)))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        if tf.executing_eagerly():
            return self.view(images)

        @tf.custom_gradient
        def bridge(images: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            logits = self.view(images)
            gaps = _gaps(images)
            self.bridged = ", ".join(sorted({after.op.type for _, after, _ in gaps}))

            def backward(upstream: tf.Tensor, variables: list[Any] | None = None) -> Any:
                ends, weights = [logits], [upstream]
                for before, after, sign in reversed(gaps):
                    (gradient,) = tf.gradients(ends, after, weights, unconnected_gradients="zero")
                    ends.append(before)
                    weights.append(sign * tf.cast(gradient, before.dtype))
                (total,) = tf.gradients(ends, images, weights, unconnected_gradients="zero")
                return total if variables is None else (total, [None] * len(variables))

            return logits, backward

        return bridge(tf.identity(images))


def _gaps(images: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor, int]]:
    """Return the input, output and sign of each step after `images` that passes no gradient."""
    # For each tensor that depends on the pixels: the last float tensor on the way to it.
    source: dict[str, tuple[tf.Tensor, int]] = {images.name: (images, 1)}
    gaps = []
    for op in images.graph.get_operations():
        inputs = [(i, tensor) for i, tensor in enumerate(op.inputs) if tensor.name in source]
        if not inputs or op.type in ("Shape", "Size", "Rank"):
            continue
        place, given = inputs[0]
        before, sign = source[given.name]
        if op.type.startswith(("Less", "Greater")) and op.type.startswith("Less") == (place == 0):
            sign = -sign
        for after in op.outputs:
            source[after.name] = (after, 1) if after.dtype.is_floating else (before, sign)
            whole = not any(tensor.dtype.is_floating for _, tensor in inputs)
            if (
                after.dtype.is_floating
                and (op.type in _FLAT | _OPAQUE or (whole and op.type == "Cast"))
                and before.shape.is_compatible_with(after.shape)
                and (before.shape[1:].num_elements() or 0) > 1  # not the maximum in a softmax
            ):
                gaps.append((before, after, sign))
    return gaps
