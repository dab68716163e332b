"""Classifier architectures. They take pixels in [0, 1] and return logits."""

from collections.abc import Callable, Sequence
from functools import partial

import keras
from keras import layers, ops

from advbook.models._resnet import resnet, resnet32, smooth_resnet
from advbook.models._small_vgg import small_vgg


def cnn(
    image_shape: Sequence[int] = (28, 28, 1), classes: int = 10, *, seed: int = 0
) -> keras.Model:
    """Build the small classifier of alibi-detect's MNIST example, without its softmax.

    Args:
        image_shape: (height, width, channels) of the images that it takes.
        classes: The number of logits.
        seed: Seeds the starting weights, and any dropout.
    """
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


def strided(
    image_shape: Sequence[int] = (28, 28, 1), classes: int = 10, *, seed: int = 0
) -> keras.Model:
    """Build three convolutions and a dense layer, with strides and no pooling or dropout."""
    start = keras.initializers.GlorotUniform(keras.random.SeedGenerator(seed))
    relu = {"activation": "relu", "kernel_initializer": start}
    return keras.Sequential(
        [
            keras.Input(tuple(image_shape)),
            layers.Rescaling(4.0, -2.0),
            layers.Conv2D(16, 4, 2, padding="same", **relu),
            layers.Conv2D(32, 4, 2, padding="same", **relu),
            layers.Conv2D(64, 3, **relu),
            layers.Flatten(),
            layers.Dense(256, **relu),
            layers.Dense(classes, kernel_initializer=start),
        ],
        name="strided",
    )


def normalised_cnn(
    image_shape: Sequence[int] = (28, 28, 1), classes: int = 10, *, width: int = 8, seed: int = 0
) -> keras.Model:
    """Build three convolutions and a dense layer with batch normalisation, for interval training.

    A unit with n weights of one size widens a box √n times as much as it spreads the clean values,
    and normalisation cannot undo that. So each hidden unit starts with only two weights. The units
    are ReLU6, which is flat above 6 as well as under 0, so a box can close on either side.

    Args:
        width: Filters in the first convolution. The others have 4 and 8 times as many, and the
            dense layer 64 times as many units.
    """
    start = keras.initializers.HeNormal(keras.random.SeedGenerator(seed))
    plain = {"use_bias": False, "kernel_initializer": start}
    model = keras.Sequential([keras.Input(tuple(image_shape))], name="normalised_cnn")

    def add(*first: keras.Layer) -> None:
        spread = keras.initializers.Constant(4.0)  # so that some values pass 6
        normalise = layers.BatchNormalization(momentum=0.9, gamma_initializer=spread)
        for layer in (*first, normalise, layers.Activation("relu6")):
            model.add(layer, rebuild=False)

    for factor, size, strides in ((1, 3, 1), (4, 4, 2), (8, 4, 2)):
        add(layers.Conv2D(factor * width, size, strides, **plain))
    add(layers.Flatten(), layers.Dense(64 * width, **plain))
    model.add(layers.Dense(classes, kernel_initializer=start))
    *hidden, _ = (weight for weight in model.trainable_weights if weight.ndim > 1)
    for kernel in hidden:
        sizes = ops.abs(kernel)
        second_largest = ops.sort(ops.reshape(sizes, (-1, kernel.shape[-1])), axis=0)[-2]
        kernel.assign(ops.where(sizes >= second_largest, kernel.value, 0.0))
    return model


def pooled(
    image_shape: Sequence[int] = (28, 28, 1), classes: int = 10, *, seed: int = 0
) -> keras.Model:
    """Build a textbook network of two 3 x 3 convolutions with pooling, which trains in seconds."""
    start = keras.initializers.GlorotUniform(keras.random.SeedGenerator(seed))
    relu = {"activation": "relu", "kernel_initializer": start}
    return keras.Sequential(
        [
            keras.Input(tuple(image_shape)),
            layers.Conv2D(16, 3, padding="same", **relu),
            layers.MaxPooling2D(2, padding="same"),
            layers.Dropout(0.2, seed=seed + 1),
            layers.Conv2D(32, 3, padding="same", **relu),
            layers.MaxPooling2D(2, padding="same"),
            layers.Dropout(0.2, seed=seed + 2),
            layers.Flatten(),
            layers.Dense(128, **relu),
            layers.Dropout(0.3, seed=seed + 3),
            layers.Dense(classes, kernel_initializer=start),
        ],
        name="pooled",
    )


def mlp(
    image_shape: Sequence[int] = (28, 28, 1),
    classes: int = 10,
    *,
    hidden: Sequence[int] = (200, 200),
    seed: int = 0,
) -> keras.Model:
    """Build a multilayer perceptron: dense layers with ReLU.

    Args:
        hidden: The units in each hidden layer. With none, the classifier is linear.
    """
    start = keras.initializers.GlorotUniform(keras.random.SeedGenerator(seed))
    return keras.Sequential(
        [
            keras.Input(tuple(image_shape)),
            layers.Flatten(),
            *(layers.Dense(units, activation="relu", kernel_initializer=start) for units in hidden),
            layers.Dense(classes, kernel_initializer=start),
        ],
        name="mlp" if hidden else "linear",
    )


ARCHITECTURES: dict[str, Callable[..., keras.Model]] = {
    "cnn": cnn,
    "strided": strided,
    "mlp": mlp,
    "linear": partial(mlp, hidden=()),
    "tiny": partial(mlp, hidden=(32, 16)),
    "resnet": resnet,
    "narrow-resnet": partial(resnet, width=16),
    "resnet32": resnet32,
    "smooth-resnet": smooth_resnet,
    "normalised-cnn": normalised_cnn,
    "vgg": small_vgg,
    "narrow-vgg": partial(small_vgg, width=16),
}
