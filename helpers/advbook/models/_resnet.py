"""Residual networks for images of about 32 x 32 pixels."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers


def resnet(
    image_shape: Sequence[int] = (32, 32, 3), classes: int = 10, *, width: int = 32, seed: int = 0
) -> keras.Model:
    """Build a convolution and three residual blocks, each half as large and twice as wide."""
    start = keras.initializers.HeNormal(keras.random.SeedGenerator(seed))
    images = keras.Input(tuple(image_shape))
    x = layers.ReLU()(normalised_conv(layers.Rescaling(4.0, -2.0)(images), width, start))
    for filters in (2 * width, 4 * width, 8 * width):
        shortcut = normalised_conv(layers.AveragePooling2D(2, padding="same")(x), filters, start, 1)
        x = layers.ReLU()(normalised_conv(x, filters, start, strides=2))
        x = layers.ReLU()(normalised_conv(x, filters, start) + shortcut)
    logits = layers.Dense(classes, kernel_initializer=start)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, logits, name="resnet")


def normalised_conv(x: Any, filters: int, start: Any, size: int = 3, strides: int = 1) -> Any:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False, kernel_initializer=start)(x)
    return layers.BatchNormalization(momentum=0.9)(x)
