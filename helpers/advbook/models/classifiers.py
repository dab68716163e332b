"""Classifier architectures. They take pixels in [0, 1] and return logits."""

from collections.abc import Sequence

import keras
from keras import layers


def cnn(
    image_shape: Sequence[int] = (28, 28, 1), classes: int = 10, *, seed: int = 0
) -> keras.Model:
    """Build the small classifier of alibi-detect's MNIST example, without its softmax."""
    start = keras.initializers.GlorotUniform(keras.random.SeedGenerator(seed))
    return keras.Sequential(
        [
            keras.Input(tuple(image_shape)),
            layers.Conv2D(64, 2, padding="same", activation="relu", kernel_initializer=start),
            layers.MaxPooling2D(2),
            layers.Dropout(0.3, seed=seed + 1),
            layers.Conv2D(32, 2, padding="same", activation="relu", kernel_initializer=start),
            layers.MaxPooling2D(2),
            layers.Dropout(0.3, seed=seed + 2),
            layers.Flatten(),
            layers.Dense(256, activation="relu", kernel_initializer=start),
            layers.Dropout(0.5, seed=seed + 3),
            layers.Dense(classes, kernel_initializer=start),
        ],
        name="cnn",
    )
