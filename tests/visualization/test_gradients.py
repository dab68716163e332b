from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from advbook import visualization

IMAGES = np.random.default_rng(0).random((3, 6, 8, 3), np.float32)


@pytest.fixture(scope="module")
def parts():
    """A network whose last map is as large as the image, and is averaged into the logits."""
    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(5, 3, padding="same"), layers.ReLU()]
    body += [layers.Conv2D(7, 3, padding="same"), layers.ReLU(name="last")]
    return body, [layers.GlobalAveragePooling2D(), layers.Dense(4)]


def through(stack, values):
    for layer in stack:
        values = layer(values)
    return values


def sequential(*stack):
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), *stack])


def functional(*stack):
    pixels = keras.Input(IMAGES.shape[1:])
    return keras.Model(pixels, through(stack, pixels))


class Subclassed(keras.Model):
    def __init__(self, stack):
        super().__init__()
        self.stack = stack

    def call(self, images):
        return through(self.stack, images)


def scaled(evidence):
    positive = np.maximum(evidence, 0)
    return positive / np.maximum(positive.max(axis=(1, 2), keepdims=True), 1e-30)


FORMS = {
    "sequential": lambda body, head: sequential(*body, *head),
    "functional": lambda body, head: functional(*body, *head),
    "subclassed": lambda body, head: Subclassed([*body, *head]),
    "softmax": lambda body, head: sequential(*body, *head, layers.Softmax()),
    "nested": lambda body, head: functional(
        layers.RandomFlip(), sequential(functional(*body)), layers.Dropout(0.5), *head
    ),
}


@pytest.mark.parametrize("form", [*FORMS, "reloaded"])
def test_grad_cam_equals_the_class_activation_map_where_that_exists(parts, form, tmp_path):
    body, head = parts
    model = FORMS.get(form, FORMS["nested"])(body, head)
    if form == "reloaded":
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    logits = model(IMAGES).numpy()
    evidence = through(body, IMAGES).numpy() @ head[1].kernel.numpy()
    for labels, layer in (([0, 1, 3], None), (None, "last")):
        expected = scaled(evidence[range(3), ..., labels or logits.argmax(axis=1)])
        found = visualization.grad_cam(model, IMAGES, labels, layer=layer, batch_size=2)
        assert expected.max() == 1
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert not any("call" in vars(layer) and "wrapped" in repr(layer.call) for layer in body)


def test_grad_cam_plus_plus_equals_its_definition_by_higher_derivatives(parts):
    body, head = parts[0], [layers.Flatten(), layers.Dense(4)]
    model, features = sequential(*body, *head), through(body, IMAGES[:1]).numpy()[0].astype(float)
    slopes = head[1].kernel.numpy()[:, 2].reshape(features.shape).astype(float)
    # The logit is linear in the features, so the nth derivative of its exponential is exp * g^n.
    first, second, third = (np.exp(0.3) * slopes**n for n in (1, 2, 3))
    alpha = second / (2 * second + features.sum(axis=(0, 1)) * third)
    expected = scaled((features @ (alpha * np.maximum(first, 0)).sum(axis=(0, 1)))[None])
    found = visualization.grad_cam(model, IMAGES[0], [2], layer=3, plus_plus=True)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("plus_plus", [False, True])
def test_a_flat_map_is_zero(plus_plus):
    model = sequential(layers.Conv2D(2, 3, kernel_initializer="zeros"), layers.Flatten())
    assert not visualization.grad_cam(model, IMAGES, plus_plus=plus_plus).any()


@pytest.mark.parametrize("label", [None, 3])
def test_attention_equals_a_backward_pass_for_each_layer(parts, label):
    body, head = parts
    model = sequential(*body, *head)
    found = visualization.attention(model, IMAGES[0], label)
    assert len(found) == 4
    for number, attention in enumerate(found):
        features = through(body[: number + 1], IMAGES)
        with tf.GradientTape() as tape:
            tape.watch(features)
            logits = through([*body[number + 1 :], *head], features)[0]
            score = tf.reduce_max(logits) if label is None else logits[label]
        expected = np.linalg.norm(tape.gradient(score, features)[0], axis=2)
        np.testing.assert_allclose(attention, expected, rtol=1e-4)


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_explains_z_for_class_1_and_minus_z_for_class_0(activation):
    keras.utils.set_random_seed(0)
    body = [layers.Rescaling(2, -1), layers.Conv2D(5, 3, padding="same")]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(1, activation)]
    model = sequential(*body, *head)
    slopes = head[1].kernel.numpy()[:, 0]
    evidence = through(body, IMAGES).numpy() @ slopes
    for label, sign in enumerate((-1, 1)):
        found = visualization.grad_cam(model, IMAGES, [label] * 3)
        assert (found.max(axis=(1, 2)) == 1).all()
        np.testing.assert_allclose(found, scaled(sign * evidence), atol=1e-4)
        (attention,) = visualization.attention(model, IMAGES[0], label)
        np.testing.assert_allclose(attention, np.linalg.norm(slopes) / (6 * 8), rtol=1e-4)
    predicted = np.sign(evidence.mean(axis=(1, 2), keepdims=True))
    found = visualization.grad_cam(model, IMAGES)
    np.testing.assert_allclose(found, scaled(predicted * evidence), atol=1e-4)


class Block(keras.Layer):
    """A strided convolution and a ReLU, then `finish`. It has a Conv2D sublayer or none."""

    def __init__(self, kernel, finish, sublayer=False):
        super().__init__()
        self.kernel, self.finish = kernel, finish
        start = keras.initializers.Constant(kernel)
        settings = {"activation": "relu", "kernel_initializer": start, "name": "inner"}
        self.inner = layers.Conv2D(7, 3, 2, "same", **settings) if sublayer else None

    def call(self, values):
        if self.inner is not None:
            return self.finish(self.inner(values))
        return self.finish(ops.relu(ops.conv(values, self.kernel, 2, "same")))


def grad_cam_by_tape(features, head, label):
    with tf.GradientTape() as tape:
        tape.watch(features)
        score = through(head, features)[:, label]
    weights = tape.gradient(score, features).numpy().mean(axis=(1, 2), keepdims=True)
    evidence = (weights * features.numpy()).sum(axis=3, keepdims=True)
    expected = scaled(tf.image.resize(evidence, IMAGES.shape[1:3]).numpy()[..., 0])
    assert expected.max() == 1
    return expected


@pytest.mark.parametrize("sublayer", [True, False])
@pytest.mark.parametrize("pools_inside", [False, True])
def test_grad_cam_explains_the_last_map_inside_a_custom_layer(sublayer, pools_inside):
    keras.utils.set_random_seed(0)
    kernel = np.random.default_rng(0).normal(size=(3, 3, 5, 7)).astype(np.float32)
    stem, dense = layers.Conv2D(5, 3, padding="same"), layers.Dense(4)
    pool = partial(ops.mean, axis=(1, 2))
    if pools_inside:
        model = functional(stem, Block(kernel, pool, sublayer), dense)
    else:
        model = functional(stem, Block(kernel, ops.copy, sublayer), pool, dense)
    features = tf.nn.relu(tf.nn.conv2d(stem(IMAGES), kernel, 2, "SAME"))
    expected = grad_cam_by_tape(features, [pool, dense], 1)
    for layer in (None, "inner") if sublayer else (None,):
        found = visualization.grad_cam(model, IMAGES, [1] * 3, layer=layer)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_stack_that_ends_before_the_last_convolution_says_so():
    block = Block(np.ones((3, 3, 5, 7), np.float32), partial(ops.mean, axis=(1, 2)))
    with pytest.warns(UserWarning, match=f"{block.name} has more feature maps"):
        visualization.feature_stack(sequential(layers.Conv2D(5, 3), block))


HEADS = {
    "pooled": lambda: [layers.MaxPooling2D(2), layers.Flatten()],
    "1 x 1": lambda: [layers.AveragePooling2D((6, 8)), layers.Conv2D(5, 1), layers.Flatten()],
    "deviation": lambda: [layers.Lambda(lambda x: ops.mean(x, (1, 2)) + ops.std(x, (1, 2)))],
    "tokens": lambda: [layers.Reshape((48, 5)), layers.Conv1D(5, 3), layers.Flatten()],
}


@pytest.mark.parametrize("kind", HEADS)
def test_grad_cam_explains_a_residual_sum_and_not_its_branch_or_the_head(kind):
    keras.utils.set_random_seed(0)
    stem, branch = layers.Conv2D(5, 1), layers.Conv2D(5, 3, padding="same")
    body = [stem, lambda values: ops.tanh(values + branch(values))]
    head = [*HEADS[kind](), layers.Dense(4)]
    found = visualization.grad_cam(functional(*body, *head), IMAGES, [2] * 3)
    np.testing.assert_allclose(found, grad_cam_by_tape(through(body, IMAGES), head, 2), atol=1e-4)


def test_a_layer_that_cannot_be_explained_is_named(parts):
    model = sequential(*parts[0], *parts[1])
    with pytest.raises(ValueError, match="0 layers named 'lost'"):
        visualization.grad_cam(model, IMAGES, layer="lost")
    with pytest.raises(ValueError, match="no feature map"):
        visualization.grad_cam(sequential(layers.Flatten(), layers.Dense(2)), IMAGES)
