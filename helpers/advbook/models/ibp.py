"""Interval bound propagation: push a box of images through a network, layer by layer."""

from typing import Any, NamedTuple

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
_RISING = tuple(map(keras.activations.get, ("linear", "relu", "relu6", "tanh")))


class Box(NamedTuple):
    """A box in both of its forms. A compiled graph computes only the one that is read."""

    low: Any
    high: Any
    centre: Any
    radius: Any

    @classmethod
    def between(cls, low: Any, high: Any) -> "Box":
        radius = (high - low) * 0.5
        return cls(low, high, low + radius, radius)

    @classmethod
    def around(cls, centre: Any, radius: Any) -> "Box":
        return cls(centre - radius, centre + radius, centre, radius)


def worst_margins(model: Any, images: Any, one_hot: Any, epsilon: Any) -> Any:
    """Bound from below how far the label's logit leads each other one, within the budget."""
    (*body, head), box = _layers(model), _budget(images, epsilon)
    for layer in body:
        box = _through(layer, box)
    return _margins(head, box, one_hot)


def training_pass(model: Any, images: Any, one_hot: Any, epsilon: Any) -> tuple[Any, Any]:
    """Return the clean logits and the worst margins, both under the clean batch's statistics."""
    (*body, head), box = _layers(model), _budget(images, epsilon)
    for layer in body:
        normalises = type(layer) is layers.BatchNormalization
        box = _normalised(layer, images, box) if normalises else _through(layer, box)
        images = layer(images, training=True)
    return _affine(head, ops.matmul, images), _margins(head, box, one_hot)


def _layers(model: Any) -> list[keras.Layer]:
    if not isinstance(model, keras.Sequential):
        raise TypeError("Interval bounds need a keras.Sequential model.")
    head = model.layers[-1]
    if type(head) is not layers.Dense or head.activation not in (
        keras.activations.linear,
        keras.activations.softmax,
    ):
        raise TypeError("Interval bounds need a model that ends in a linear or softmax Dense.")
    return model.layers


def _budget(images: Any, epsilon: Any) -> Box:
    return Box.between(ops.maximum(images - epsilon, 0.0), ops.minimum(images + epsilon, 1.0))


def _affine(layer: keras.Layer, linear: Any, values: Any) -> Any:
    products = linear(values, layer.kernel)
    return products + layer.bias if layer.use_bias else products


def _margins(head: layers.Dense, box: Box, one_hot: Any) -> Any:
    """Subtract the logits before bounding them. That is tighter, and exact for a linear model."""
    own = ops.matmul(one_hot, ops.transpose(head.kernel))
    spread = ops.abs(own[:, :, None] - head.kernel)
    centre = _affine(head, ops.matmul, box.centre)
    margin = ops.sum(one_hot * centre, axis=1, keepdims=True) - centre
    return margin - ops.sum(box.radius[:, :, None] * spread, axis=1)


def _normalised(layer: layers.BatchNormalization, clean: Any, box: Box) -> Box:
    axes = [axis for axis in range(ops.ndim(clean)) if axis != layer.axis % ops.ndim(clean)]
    mean, variance = ops.moments(clean, axes, keepdims=True)
    scale = ops.rsqrt(variance + layer.epsilon)
    scale = scale * ops.reshape(layer.gamma, scale.shape) if layer.scale else scale
    shift = (ops.reshape(layer.beta, scale.shape) if layer.center else 0.0) - mean * scale
    return Box.around(box.centre * scale + shift, box.radius * ops.abs(scale))


def _through(layer: keras.Layer, box: Box) -> Box:
    kind = type(layer)  # a subclass could compute anything
    if kind in _MONOTONE or (kind is layers.Activation and layer.activation in _RISING):
        return Box.between(layer(box.low), layer(box.high))
    if kind in (layers.Rescaling, layers.BatchNormalization):  # each value on its own, up or down
        ends = layer(box.low), layer(box.high)
        return Box.between(ops.minimum(*ends), ops.maximum(*ends))
    if kind in (layers.Dense, layers.Conv2D) and layer.activation in _RISING:
        linear = ops.matmul if kind is layers.Dense else layer.convolution_op
        centre = _affine(layer, linear, box.centre)
        box = Box.around(centre, linear(box.radius, ops.abs(layer.kernel)))
        if layer.activation is keras.activations.linear:
            return box
        return Box.between(layer.activation(box.low), layer.activation(box.high))
    raise TypeError(
        f"Interval bounds do not cover the layer {layer.name!r}. They cover Dense, Conv2D and "
        "Activation with ReLU, ReLU6, tanh or none; BatchNormalization, Rescaling, "
        f"{', '.join(kind.__name__ for kind in _MONOTONE)}."
    )
