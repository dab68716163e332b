"""Stacks with every kind of layer in them, and with the channels first."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from PIL import Image

from advbook import images, visualization

SIDE = 16
IMAGE = np.random.default_rng(0).random((SIDE, SIDE, 3), np.float32)


class Mirror(keras.Layer):
    def call(self, values):
        return ops.flip(values, 2)


class Reflecting(layers.Conv2D):
    def call(self, values):
        return super().call(ops.pad(values, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"))

    def compute_output_shape(self, shape):
        return (*shape[:3], self.filters)


class Centred(layers.Conv2D):
    def convolution_op(self, values, kernel):
        return super().convolution_op(values, kernel - ops.mean(kernel, (0, 1, 2)))


def network(*stack, shape=IMAGE.shape):
    """Return a classifier whose weights are all random, biases and slopes included."""
    model = keras.Sequential([keras.Input(shape), *stack, layers.Flatten(), layers.Dense(3)])
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.4, weight.shape))
    return model


def by_tape(model, image):
    """Return each layer's output, and the gradient of class 1's logit there."""
    with tf.GradientTape() as tape:
        outputs = [tf.constant([image, image])]
        tape.watch(outputs[0])
        for layer in model.layers:
            outputs.append(layer(outputs[-1], training=False))
        score = outputs[-1][0, 1]
    outputs = [output for output in outputs[1:] if output.shape.rank == 4]
    return [(x[0], g[0]) for x, g in zip(outputs, tape.gradient(score, outputs), strict=True)]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4 * np.abs(other).max())


def local_network():
    return network(
        layers.ZeroPadding2D(1),
        layers.Conv2D(4, 3),
        layers.LeakyReLU(),
        layers.DepthwiseConv2D(2, depth_multiplier=2, dilation_rate=2),
        layers.ELU(),
        layers.SpatialDropout2D(0.5),
        layers.BatchNormalization(),
        layers.SeparableConv2D(5, 2, strides=2),
        layers.PReLU(shared_axes=(1, 2)),
        layers.Cropping2D(((1, 0), (0, 1))),
        layers.GaussianNoise(1.0),
        layers.LayerNormalization(),
        Centred(4, 2, padding="same"),
        layers.Dense(6),
    )


OTHERS = {
    "upsampling": lambda: layers.UpSampling2D(name="odd"),
    "transposed": lambda: layers.Conv2DTranspose(2, 2, 2, name="odd"),
    "groups": lambda: layers.GroupNormalization(2, name="odd"),
    "whole map": lambda: layers.LayerNormalization((1, 2, 3), name="odd"),
    "augmentation": lambda: layers.RandomFlip(name="odd"),
    "custom": lambda: Mirror(name="odd"),
    "own call": lambda: Reflecting(4, 3, name="odd"),
    "slopes": lambda: layers.PReLU(name="odd"),
}


def shared_activation():
    activation = layers.LeakyReLU()
    return network(layers.Conv2D(4, 3), activation, layers.Conv2D(4, 3), activation)


NETWORKS = {
    "local": local_network,
    "others": lambda: network(
        layers.Conv2D(4, 3, 4),
        *(layers.UpSampling2D(), layers.Conv2DTranspose(4, 2), layers.GroupNormalization(2)),
        *(layers.RandomFlip(), Mirror(), Reflecting(4, 3), layers.PReLU()),
    ),
    "flat between": lambda: network(
        *(layers.Conv2D(2, 3, 4), layers.Flatten(), layers.Dense(40)),
        *(layers.Reshape((4, 5, 2)), layers.Conv2D(3, 2)),
    ),
    "shared": shared_activation,
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_layer_with_a_spatial_output_has_its_map(kind):
    model = NETWORKS[kind]()
    outputs, gradients = zip(*by_tape(model, IMAGE), strict=True)
    assert_same(visualization.feature_maps(model, IMAGE), outputs)
    lengths = [np.linalg.norm(gradient, axis=2) for gradient in gradients]
    assert_same(visualization.attention(model, IMAGE, 1), lengths)


def test_nested_sequential_models_are_unrolled():
    stack = [layers.Conv2D(4, 3), layers.ELU(), layers.Conv2D(4, 3)]
    model = network(keras.Sequential([layers.Rescaling(2), *stack[:2]]), stack[2])
    assert visualization.feature_stack(model) == stack


def test_fields_and_responses_are_those_of_a_unit_inside_the_image():
    model = local_network()
    pixels = tf.constant([IMAGE, IMAGE])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(pixels)
        values, units = pixels, []
        for layer in model.layers[:-2]:
            values = layer(values)
            units.append(values[0, values.shape[1] // 2, values.shape[2] // 2])
    for number, unit in enumerate(units):
        _, rows, columns, _ = np.nonzero(tape.gradient(unit, pixels))
        field = IMAGE[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert visualization.receptive_field(model, number) == len(field)
        assert_same(visualization.responses(model, number, field[None]), [unit])


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("photo") / "noise.png"
    Image.fromarray((255 * IMAGE).astype(np.uint8)).save(path)
    return path


def test_ascent_and_search_work_past_a_depthwise_convolution(photo):
    model = local_network()
    stack = visualization.feature_stack(model)
    # Layers 1 and 3 are linear, and with these weights the LeakyReLU between them is too.
    stack[1].bias.assign(np.full(4, 100.0))
    pixels = tf.zeros((2, 5, 5, 3))
    with tf.GradientTape() as tape:
        tape.watch(pixels)
        unit = stack[3](stack[1](pixels))[0, 0, 0, 7]
    brightest = tape.gradient(unit, pixels)[0].numpy() > 0
    found = visualization.maximise(model, 3, steps=30)
    assert len(found) == 8
    np.testing.assert_allclose(found[7], brightest, atol=1e-5)

    inside = by_tape(model, images.load(photo, SIDE))[3][0][1:-1, 1:-1, 7]
    (patch,) = visualization.top_patches(model, [photo], {3: [7]})[3, 7]
    assert patch.response == pytest.approx(np.max(inside), abs=1e-4)


@pytest.mark.parametrize("kind", OTHERS)
def test_a_layer_that_cannot_run_on_a_patch_is_named(kind, photo):
    model = network(layers.Conv2D(4, 3), OTHERS[kind](), layers.Conv2D(2, 3))
    assert visualization.receptive_field(model, 0) == 3
    calls = [
        lambda: visualization.responses(model, 2, np.zeros((1, 5, 5, 3))),
        lambda: visualization.maximise(model, 2),
        lambda: visualization.top_patches(model, [photo], {2: [0]}),
    ]
    if kind == "slopes":
        assert visualization.receptive_field(model, 2) == 5
    else:
        calls.append(lambda: visualization.receptive_field(model, 2))
    for call in calls:
        with pytest.raises(ValueError, match="odd"):
            call()


def twin(first):
    """Return a network whose last maps have as many channels as rows, so shapes tell nothing."""
    order = {"data_format": "channels_first" if first else "channels_last"}
    axis = 1 if first else 3
    return network(
        *([layers.Permute((3, 1, 2))] if first else []),
        layers.Normalization(axis, mean=[0.4, 0.5, 0.6], variance=[0.1, 0.2, 0.3]),
        layers.ZeroPadding2D(1, **order),
        layers.Conv2D(4, 3, **order),
        layers.BatchNormalization(axis),
        layers.MaxPooling2D(4, **order),
        layers.DepthwiseConv2D(2, padding="same", **order),
        layers.PReLU(shared_axes=(2, 3) if first else (1, 2)),
        layers.UpSampling2D(**order),
        layers.SeparableConv2D(8, 3, padding="same", **order),
        layers.GroupNormalization(2, axis=1 if first else -1),
        layers.ELU(),
        layers.GlobalAveragePooling2D(**order),
    )


def test_channels_first_layers_give_the_maps_of_their_channels_last_twin():
    first, last = twin(first=True), twin(first=False)
    assert_same(first(IMAGE[None]), last(IMAGE[None]))
    for view in (
        lambda model: visualization.feature_maps(model, IMAGE),
        lambda model: visualization.attention(model, IMAGE),
        lambda model: visualization.grad_cam(model, [IMAGE] * 3, [0, 1, 2]),
        lambda model: visualization.grad_cam(model, [IMAGE] * 3, [0, 1, 2], layer=5),
        lambda model: visualization.responses(model, 5, IMAGE[None, :10, :10]),
        lambda model: visualization.maximise(model, 2, steps=3),
    ):
        expected = view(last)
        assert any(np.ptp(one) > 0 for one in expected)
        assert_same(view(first), expected)


class Transposing(keras.Layer):
    """A convolution that puts the channels first, and leaves them there."""

    def __init__(self, kernel, order):
        super().__init__()
        self.kernel, self.order = kernel, order

    def call(self, values):
        values = ops.transpose(values, self.order)
        return ops.relu(ops.conv(values, self.kernel, data_format="channels_first"))


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 3, 2, 1)])
def test_a_transpose_inside_a_custom_layer_is_followed(order):
    plain = layers.Conv2D(14, 3, activation="relu", use_bias=False)
    last = network(plain, layers.GlobalAveragePooling2D())
    kernel = plain.kernel.numpy()
    custom = Transposing(kernel if order[2] == 1 else kernel.swapaxes(0, 1), order)
    first = network(custom, layers.GlobalAveragePooling2D("channels_first"))
    first.layers[-1].set_weights(last.layers[-1].get_weights())
    for view in (visualization.feature_maps, visualization.grad_cam):
        assert_same(view(first, IMAGE), view(last, IMAGE))


def test_a_grey_image_may_be_reshaped_to_put_its_channel_first():
    shape = (SIDE, SIDE, 1)
    convolution = layers.Conv2D(2, 3, data_format="channels_first")
    first = network(layers.Reshape((1, SIDE, SIDE)), convolution, shape=shape)
    last = network(layers.Identity(), layers.Conv2D(2, 3), shape=shape)
    assert_same(*(visualization.feature_maps(model, IMAGE[..., :1]) for model in (first, last)))
