"""Models and inputs on which attacks are known to fail in silence."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from advbook import attacks, models
from advbook.victims.victim import Victim
from tests import toys

MODEL, _, _ = toys.linear()
IMAGES = toys.grey_images()
LABELS = np.arange(16) % 3
both_attacks = pytest.mark.parametrize("attack", [attacks.fgsm, attacks.pgd])


def with_layer(layer):
    return lambda model: keras.Sequential([keras.Input(model.input_shape[1:]), model, layer])


def by_hand(model):
    def probabilities(images):
        logits = model(images)
        powers = tf.exp(logits - tf.reduce_max(logits, axis=1, keepdims=True))
        return powers / tf.reduce_sum(powers, axis=1, keepdims=True)

    return probabilities


def hidden(model):
    return lambda images: tf.nn.softmax(model(images)) * 0.999


def fused(model):
    dense = keras.layers.Dense(model.output_shape[1], activation="softmax")
    result = keras.Sequential([keras.Input(model.input_shape[1:]), *model.layers[:-1], dense])
    dense.set_weights(model.layers[-1].get_weights())
    return result


SOFTMAXES = {
    "layer": with_layer(keras.layers.Softmax()),
    "activation": with_layer(keras.layers.Activation("softmax")),
    "fused": fused,
    "nested": lambda model: with_layer(keras.layers.Identity())(fused(model)),
    "twice": lambda model: with_layer(keras.layers.Softmax())(fused(model)),
    "function": lambda model: lambda images: tf.nn.softmax(model(images)),
    "log": with_layer(keras.layers.Activation("log_softmax")),
    "by hand": by_hand,
}


@pytest.mark.parametrize("form", [*SOFTMAXES, "hidden"])
def test_probabilities_are_attacked_as_hard_as_logits(form, cnn, digits):
    model = SOFTMAXES.get(form, hidden)(cnn)
    before = np.array(model(digits[0]))
    found = attacks.fgsm(model, *digits, epsilon=2, norm="l2")
    np.testing.assert_allclose(found, attacks.fgsm(cnn, *digits, epsilon=2, norm="l2"), atol=1e-3)
    np.testing.assert_array_equal(model(digits[0]), before)


@pytest.mark.parametrize("form", ["logits", *SOFTMAXES, "hidden"])
def test_an_overconfident_model_is_not_reported_as_robust(form):
    model, _, _ = toys.linear(scale=1000)
    labels = models.predict(model, IMAGES)
    attacked = {**SOFTMAXES, "hidden": hidden}.get(form, lambda same: same)(model)
    assert attacks.succeeded(
        model, attacks.fgsm(attacked, IMAGES, labels, epsilon=0.2), labels
    ).all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_gradient_that_is_lost_gives_a_warning_and_finite_images(norm):
    def model(images):
        return tf.round(MODEL(images))

    with pytest.warns(RuntimeWarning, match="16 of 16 images.*no evidence of robustness"):
        found = attacks.fgsm(model, IMAGES, None, epsilon=0.1, norm=norm)
    np.testing.assert_array_equal(found, IMAGES)


@pytest.mark.parametrize("scale", [1e-10, 1e-30])
def test_a_tiny_gradient_takes_a_full_l2_step(scale):
    found = attacks.fgsm(toys.linear(scale=scale)[0], IMAGES, LABELS, epsilon=0.2, norm="l2")
    np.testing.assert_allclose(attacks.distance(found, IMAGES, norm="l2"), 0.2, rtol=1e-4)


@both_attacks
def test_other_forms_of_input_give_the_same_result(attack, cnn, digits):
    images, labels = digits[0][:4], digits[1][:4]
    expected = attack(cnn, images, labels, epsilon=0.1)
    for forms in [
        (np.round(images * 255).astype(np.uint8), labels.astype(np.uint8)),
        (images.astype(np.float64)[..., 0], np.eye(10)[labels]),
        (tf.constant(images), tf.constant(labels[:, None])),
        (images.tolist(), labels.tolist()),
    ]:
        np.testing.assert_array_equal(attack(cnn, *forms, epsilon=0.1), expected, strict=True)


@both_attacks
@pytest.mark.parametrize(
    ("images", "labels", "epsilon", "message"),
    [
        (IMAGES * 255, LABELS, 0.1, "divide by 255"),
        ((IMAGES - 0.5) / 0.2, LABELS, 0.1, "normalised"),
        (IMAGES * np.nan, LABELS, 0.1, "NaN"),
        (IMAGES, LABELS, 8, "8/255"),
        (IMAGES, LABELS + 1, 0.1, "Label 3"),
        (IMAGES[:, :3], LABELS, 0.1, "does not take images of shape"),
    ],
)
def test_bad_input_is_refused(attack, images, labels, epsilon, message):
    with pytest.raises(ValueError, match=message):
        attack(MODEL, images, labels, epsilon=epsilon)


def test_dropout_and_batch_normalisation_run_in_inference_mode():
    layers = [keras.layers.BatchNormalization(), keras.layers.Dropout(0.9)]
    model = keras.Sequential([keras.Input(toys.SHAPE), *layers, MODEL])
    before = model.get_weights()
    found = attacks.fgsm(model, IMAGES, LABELS, epsilon=0.1, norm="l2")
    np.testing.assert_allclose(
        found, attacks.fgsm(MODEL, IMAGES, LABELS, epsilon=0.1, norm="l2"), atol=1e-4
    )
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("stop_early", [False, True])
def test_restarts_keep_each_images_worst_case(stop_early):
    def valley(images):  # only the slope to the right climbs high enough, so a start is a coin toss
        offset = images[:, 0, 0, 0] - 0.5
        return tf.stack([0 * offset + 0.15, tf.maximum(offset, -offset / 2)], axis=1)

    def fooled(restarts):
        images, labels = np.full((200, 1, 1, 1), 0.5), np.zeros(200)
        found = attacks.pgd(
            valley, images, labels, epsilon=0.2, restarts=restarts, stop_early=stop_early
        )
        return attacks.succeeded(valley, found, labels)

    once, twice = fooled(1), fooled(2)
    assert once.mean() == pytest.approx(1 / 2, abs=0.1)
    assert twice.mean() == pytest.approx(3 / 4, abs=0.1)
    assert twice[once].all()


def test_a_success_on_the_way_is_kept():
    def ridge(images):  # fooled only near 0.6, and the second step overshoots that
        pixel = images[:, 0, 0, 0]
        return tf.stack([0 * pixel, 0.01 - tf.abs(pixel - 0.605)], axis=1)

    settings = {"epsilon": 0.3, "steps": 2, "step_size": 0.1, "random_start": False}
    for keep_best, expected in [(True, 0.6), (False, 0.7)]:
        found = attacks.pgd(ridge, np.full((1, 1, 1, 1), 0.5), [0], keep_best=keep_best, **settings)
        assert found.item() == pytest.approx(expected)


def test_another_wrong_class_is_no_targeted_success():
    def three_bands(images):  # class 0 under 0.4, class 1 up to 0.6, then class 2
        pixel = images[:, 0, 0, 0]
        return tf.stack([0.4 - pixel, 0 * pixel, pixel - 0.6], axis=1)

    image = np.full((1, 1, 1, 1), 0.3)
    for epsilon, expected in [(0.2, 1), (0.4, 2)]:
        found = attacks.pgd(
            three_bands, image, [2], epsilon=epsilon, targeted=True, stop_early=True
        )
        assert models.predict(three_bands, found) == [expected]
        assert attacks.succeeded(three_bands, found, [2], targeted=True) == [expected == 2]


@both_attacks
def test_no_budget_no_images_and_one_image(attack):
    np.testing.assert_array_equal(attack(MODEL, IMAGES, LABELS, epsilon=0), IMAGES)
    assert attack(MODEL, IMAGES[:0], LABELS[:0], epsilon=0.1).shape == (0, *toys.SHAPE)
    batch = attack(MODEL, IMAGES, LABELS, epsilon=0.1)
    np.testing.assert_allclose(
        attack(MODEL, IMAGES[0], LABELS[0], epsilon=0.1), batch[:1], atol=1e-6
    )


@both_attacks
@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_the_callers_arrays_are_not_written_to_or_handed_back(attack, epsilon):
    images, labels = IMAGES.copy(), LABELS.copy()
    images.flags.writeable = labels.flags.writeable = False
    assert not np.shares_memory(attack(MODEL, images, labels, epsilon=epsilon), images)


def test_rounding_to_8_bits_is_judged_afresh():
    def edge(images):
        pixel = images[:, 0, 0, 0]
        return tf.stack([0 * pixel, pixel - 100.2 / 255], axis=1)

    found = attacks.fgsm(edge, np.full((1, 1, 1, 1), 100, np.uint8), [0], epsilon=0.4 / 255)
    assert attacks.succeeded(edge, found, [0]).all()
    assert not attacks.succeeded(edge, np.round(found * 255).astype(np.uint8), [0]).any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda images: tf.argmax(MODEL(images), 1), "needs scores"),
        (lambda images: images, "rows of scores"),
        (lambda images: MODEL(images) * np.nan, "returns NaN"),
    ],
)
def test_a_model_that_cannot_be_attacked_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        attacks.fgsm(model, IMAGES, None, epsilon=0.1)


def test_a_lone_image_is_run_as_a_pair_and_comes_back_alone():
    def model(images):  # a pair's logits are twice a lone image's
        return MODEL(images) * tf.cast(tf.shape(images)[0], tf.float32)

    for count, factor in [(1, 2), (3, 3)]:
        expected = factor * models.logits(MODEL, IMAGES)[:count]
        np.testing.assert_allclose(models.logits(model, IMAGES[:count]), expected, atol=1e-4)
        compiled = Victim(model, IMAGES).logits(IMAGES[:count])
        np.testing.assert_allclose(compiled, expected, atol=1e-4)


def test_attacking_many_models_logs_no_warning_about_retracing():
    with mock.patch.object(tf.get_logger(), "warning") as warning:
        for scale in range(1, 7):
            attacks.pgd(lambda x, s=scale: s * MODEL(x), IMAGES, None, epsilon=0.1, steps=1)
    assert warning.call_args_list == []
