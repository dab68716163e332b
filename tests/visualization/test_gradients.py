import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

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


def test_a_layer_that_cannot_be_explained_is_named(parts):
    model = sequential(*parts[0], *parts[1])
    with pytest.raises(ValueError, match="0 layers named 'lost'"):
        visualization.grad_cam(model, IMAGES, layer="lost")
    with pytest.raises(ValueError, match="no feature map"):
        visualization.grad_cam(sequential(layers.Flatten(), layers.Dense(2)), IMAGES)
