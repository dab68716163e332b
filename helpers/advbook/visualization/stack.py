"""A plain chain of convolutions, activations and poolings, and what one of its units can see."""

from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import ArrayLike

from advbook.batching import never_alone
from advbook.inputs import as_count, as_images

_POOLS = {layers.MaxPooling2D: ops.max_pool, layers.AveragePooling2D: ops.average_pool}
_POINTWISE = (layers.ReLU, layers.Activation, layers.BatchNormalization, layers.Dropout)
_SCALINGS = (layers.Normalization, layers.Rescaling)


def feature_stack(model: keras.Model) -> list[keras.Layer]:
    """Return a `Sequential` model's layers, from its first convolution to its last feature map."""
    chain = model.layers if isinstance(model, keras.Sequential) else []
    rest = dropwhile(lambda layer: isinstance(layer, _SCALINGS), chain)
    stack = list(
        takewhile(lambda one: isinstance(one, (layers.Conv2D, *_POOLS, *_POINTWISE)), rest)
    )
    if not stack or not isinstance(stack[0], layers.Conv2D):
        raise ValueError(
            "Layers are numbered in a keras.Sequential that starts, after any Normalization or "
            "Rescaling, with a Conv2D. Only grad_cam takes other models."
        )
    return stack


def receptive_field(model: keras.Model, layer: int) -> int:
    """Return the side, in pixels, of the square that one unit of this layer depends on."""
    return geometry(up_to(model, layer))[0]


def feature_maps(model: keras.Model, image: ArrayLike) -> list[np.ndarray]:
    """Return each layer's output for one image, with shape (height, width, channels)."""
    values, maps = normalise(model, one_image(image)), []
    for layer in feature_stack(model):
        values = never_alone(layer, values)
        maps.append(ops.convert_to_numpy(values)[0])
    return maps


def responses(model: keras.Model, layer: int, patches: ArrayLike) -> np.ndarray:
    """Return each channel's response to patches of the size of the layer's receptive field."""
    pixels, size = as_images(patches), receptive_field(model, layer)
    if pixels.shape[1:3] != (size, size):
        raise ValueError(f"Layer {layer} sees {size} x {size} pixels, not {pixels.shape[1:3]}.")
    return ops.convert_to_numpy(unpadded(up_to(model, layer), normalise(model, pixels)))[:, 0, 0]


def one_image(image: ArrayLike) -> np.ndarray:
    """Return a batch of exactly one image."""
    if len(pixels := as_images(image)) != 1:
        raise ValueError(f"Pass one image, not {len(pixels)}.")
    return pixels


def up_to(model: keras.Model, layer: int) -> list[keras.Layer]:
    """Return the stack as far as this layer."""
    stack = feature_stack(model)
    if as_count("layer", layer, minimum=0) >= len(stack):
        raise ValueError(f"There is no layer {layer}: they run from 0 to {len(stack) - 1}.")
    return stack[: layer + 1]


def as_channels(stack: list[keras.Layer], channels: Sequence[int] | None) -> list[int]:
    """Check channel numbers against the last of these layers. None stands for all."""
    count = [layer for layer in stack if isinstance(layer, layers.Conv2D)][-1].filters
    chosen = range(count) if channels is None else channels
    for channel in chosen:
        if as_count("channel", channel, minimum=0) >= count:
            raise ValueError(
                f"Layer {len(stack) - 1} has channels 0 to {count - 1}, not {channel}."
            )
    return list(map(int, chosen))


def geometry(stack: list[keras.Layer]) -> tuple[int, int]:
    """Return the side of a last unit's field, and the distance between neighbours' fields."""
    size = stride = 1
    for layer in stack:
        if isinstance(layer, _POINTWISE):
            continue
        window = layer.kernel_size if isinstance(layer, layers.Conv2D) else layer.pool_size
        gaps = getattr(layer, "dilation_rate", (1, 1))
        if any(rows != columns for rows, columns in (window, gaps, layer.strides)):
            raise ValueError(f"{layer.name} is not square, so neither is the receptive field.")
        size += (window[0] - 1) * gaps[0] * stride
        stride *= layer.strides[0]
    return size, stride


def normalise(model: keras.Model, pixels: Any) -> Any:
    """Apply the layers before the stack, which take pixels to the units that it works in."""
    values = ops.convert_to_tensor(pixels)
    for layer in takewhile(lambda layer: isinstance(layer, _SCALINGS), model.layers):
        values = layer(values)
    return values


def unpadded(stack: list[keras.Layer], values: Any) -> Any:
    """Run layers with no padding, so that each output depends on real pixels alone.

    A patch of the size of the receptive field comes out as exactly one unit for each channel.
    """

    def run(values: Any) -> Any:
        for layer in stack:
            if isinstance(layer, layers.Conv2D):
                values = ops.conv(
                    values, layer.kernel, layer.strides, dilation_rate=layer.dilation_rate
                )
                values = layer.activation(values + layer.bias if layer.use_bias else values)
            elif type(layer) in _POOLS:
                values = _POOLS[type(layer)](values, layer.pool_size, layer.strides)
            else:
                values = layer(values)
        return values

    return never_alone(run, values)
