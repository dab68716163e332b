"""Interval bound propagation: push a box of images through a network, layer by layer."""

from typing import Any

import keras
from keras import layers, ops

# These never fall when an input rises, so they map the corners of a box to corners.
_MONOTONE = (
    layers.AveragePooling2D,
    layers.Dropout,
    layers.Flatten,
    layers.GlobalAveragePooling2D,
    layers.MaxPooling2D,
    layers.Reshape,
)
_RISING = (keras.activations.linear, keras.activations.relu, keras.activations.tanh)


def worst_margins(
    model: Any, images: Any, one_hot: Any, epsilon: Any, *, training: bool = False
) -> Any:
    """Bound from below how far the label's logit leads each other one, within the budget.

    In `training`, batch normalisation takes its statistics from the clean images of the batch.
    """
    if not isinstance(model, keras.Sequential):
        raise TypeError("Interval bounds need a keras.Sequential model.")
    *body, head = model.layers
    if type(head) is not layers.Dense or head.activation not in (
        keras.activations.linear,
        keras.activations.softmax,
    ):
        raise TypeError("Interval bounds need a model that ends in a linear or softmax Dense.")
    low, high = ops.maximum(images - epsilon, 0.0), ops.minimum(images + epsilon, 1.0)
    for layer in body:
        if training and type(layer) is layers.BatchNormalization:
            images, *ends = _normalised(layer, images, low, high)
            low, high = ops.minimum(*ends), ops.maximum(*ends)
        else:
            low, high = _through(layer, low, high)
            images = layer(images) if training else images
    # Subtract the logits before bounding them. That is tighter, and exact for a linear model.
    own = ops.matmul(one_hot, ops.transpose(head.kernel))
    spread = ops.abs(own[:, :, None] - head.kernel)
    centre = ops.matmul((low + high) / 2, head.kernel) + (head.bias if head.use_bias else 0.0)
    margin = ops.sum(one_hot * centre, axis=1, keepdims=True) - centre
    return margin - ops.sum((high - low)[:, :, None] / 2 * spread, axis=1)


def _normalised(layer: layers.BatchNormalization, clean: Any, *others: Any) -> list[Any]:
    axes = [axis for axis in range(ops.ndim(clean)) if axis != layer.axis % ops.ndim(clean)]
    moments = ops.moments(clean, axes)
    settings = layer.axis, layer.beta, layer.gamma, layer.epsilon
    return [ops.batch_normalization(values, *moments, *settings) for values in (clean, *others)]


def _through(layer: keras.Layer, low: Any, high: Any) -> tuple[Any, Any]:
    kind = type(layer)  # a subclass could compute anything
    if kind in _MONOTONE or (kind is layers.Activation and layer.activation in _RISING):
        return layer(low), layer(high)
    if kind in (layers.Rescaling, layers.BatchNormalization):  # each value on its own, up or down
        ends = layer(low), layer(high)
        return ops.minimum(*ends), ops.maximum(*ends)
    if kind in (layers.Dense, layers.Conv2D) and layer.activation in _RISING:
        linear = ops.matmul if kind is layers.Dense else layer.convolution_op
        centre = linear((low + high) / 2, layer.kernel) + (layer.bias if layer.use_bias else 0.0)
        radius = linear((high - low) / 2, ops.abs(layer.kernel))
        return layer.activation(centre - radius), layer.activation(centre + radius)
    raise TypeError(
        f"Interval bounds do not cover the layer {layer.name!r}. They cover Dense, Conv2D and "
        "Activation with ReLU, tanh or none; BatchNormalization, Rescaling, "
        f"{', '.join(kind.__name__ for kind in _MONOTONE)}."
    )
