"""The layers whose units each read one square of their input, and how to run them on a patch."""

from typing import Any
from unittest import mock

import keras
import numpy as np
from keras import activations, layers, ops

from advbook.visualization.layouts import CHANNELS_FIRST, CHANNELS_LAST, Axes

_WINDOWS = (
    layers.Conv2D,
    layers.DepthwiseConv2D,
    layers.SeparableConv2D,
    layers.MaxPooling2D,
    layers.AveragePooling2D,
)
_NORMALISATIONS = (
    layers.BatchNormalization,
    layers.LayerNormalization,
    layers.Normalization,
    layers.RMSNormalization,
    layers.UnitNormalization,
)
_POINTWISE = (
    *_NORMALISATIONS,
    layers.Activation,
    layers.Dense,
    layers.ELU,
    layers.LeakyReLU,
    layers.PReLU,
    layers.ReLU,
    layers.Rescaling,
    layers.Softmax,
)
# At inference these move values, or add or drop a border, but change none.
_COPIES = (
    layers.ActivityRegularization,
    layers.AlphaDropout,
    layers.Cropping2D,
    layers.Dropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    layers.Identity,
    layers.Permute,
    layers.SpatialDropout2D,
    layers.ZeroPadding2D,
)
_ALONG_LAST_AXIS = (
    activations.glu,
    activations.log_softmax,
    activations.softmax,
    activations.sparsemax,
)


def check_field(layer: keras.Layer, axes: Axes) -> None:
    """Raise unless, on an input with these axes, each unit reads a square of known size."""
    name = f"{layer.name} ({type(layer).__name__})"
    if not _is(layer, _WINDOWS + _POINTWISE + _COPIES):
        raise ValueError(
            f"The receptive field is not known from {name} on. Choose an earlier layer, or use "
            "feature_maps, attention or grad_cam."
        )
    if not isinstance(layer, layers.PReLU) and not _own_axes(layer) <= {axes[3]}:
        raise ValueError(f"{name} works along rows or columns, and not along the channels alone.")
    if _is(layer, _WINDOWS):
        expected = CHANNELS_FIRST if layer.data_format == "channels_first" else CHANNELS_LAST
        if axes != expected:
            raise ValueError(f"{name} is {layer.data_format}, but its input is in another order.")


def check_patch(layer: keras.Layer, axes: Axes) -> None:
    """Raise unless the layer responds to a patch alike wherever in the image that lies."""
    if isinstance(layer, layers.PReLU) and not _own_axes(layer) <= {axes[3]}:
        raise ValueError(
            f"{layer.name} (PReLU) has a slope for each position, so a patch has no one response. "
            "Choose an earlier layer, or build it with shared_axes."
        )


def window(layer: keras.Layer) -> tuple[int, int]:
    """Return the side of the square that one unit reads, and the stride."""
    if not _is(layer, _WINDOWS):
        return 1, 1
    taps = layer.pool_size if hasattr(layer, "pool_size") else layer.kernel_size
    gaps = getattr(layer, "dilation_rate", (1, 1))
    if any(rows != columns for rows, columns in (taps, gaps, layer.strides)):
        raise ValueError(f"{layer.name} is not square, so neither is the receptive field.")
    return (taps[0] - 1) * gaps[0] + 1, layer.strides[0]


def run_unpadded(layer: keras.Layer, values: Any) -> Any:
    """Run a layer with no padding. Its input and output are channels-last, whatever its own are."""
    if _is(layer, _COPIES):
        return values
    if _is(layer, _WINDOWS):
        with mock.patch.multiple(layer, padding="valid", data_format="channels_last"):
            return layer.call(values)
    axis = min(_own_axes(layer), default=3)
    if axis == 3:
        return ops.cast(layer(values, training=False), "float32")
    outputs = layer(ops.moveaxis(values, 3, axis), training=False)
    return ops.cast(ops.moveaxis(outputs, axis, 3), "float32")


def _is(layer: keras.Layer, kinds: tuple[type[keras.Layer], ...]) -> bool:
    """Like `isinstance`, but a subclass with its own `call` could compute anything."""
    return any(isinstance(layer, kind) and type(layer).call is kind.call for kind in kinds)


def _own_axes(layer: keras.Layer) -> set[int]:
    """Return the axes along which the layer mixes values or varies its weights, windows apart."""
    if isinstance(layer, layers.PReLU):
        return {1, 2, 3} - set(layer.shared_axes or ())
    if isinstance(layer, (*_NORMALISATIONS, layers.Softmax)):
        return {axis % 4 for axis in keras.tree.flatten(layer.axis)}
    if isinstance(layer, layers.Rescaling):
        return {3} if np.ndim(layer.scale) or np.ndim(layer.offset) else set()
    if isinstance(layer, layers.Dense) or getattr(layer, "activation", None) in _ALONG_LAST_AXIS:
        return {3}
    return set()
