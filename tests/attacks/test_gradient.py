"""FGSM and PGD against closed forms and against cleverhans."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from advbook import attacks, models
from advbook.attacks.norms import as_norm
from tests import toys

MODEL, _, _ = toys.linear()
NORMS = {"linf": np.inf, "l2": 2}


@pytest.mark.parametrize("attack", [attacks.fgsm, attacks.pgd])
@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_the_optimum_of_a_linear_model_is_reached(attack, targeted, norm, dual):
    model, weights, _ = toys.linear(classes=2)
    images, labels = toys.grey_images(), np.full(16, int(targeted))
    found = attack(model, images, labels, epsilon=0.2, norm=norm, targeted=targeted)
    direction = weights[:, 1] - weights[:, 0]
    gain = (found - images).reshape(16, -1) @ direction
    np.testing.assert_allclose(gain, 0.2 * np.linalg.norm(direction, dual), rtol=1e-4)


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_fgsm_and_bim_agree_with_cleverhans(norm, targeted):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv2D(4, 2, activation="tanh"),
        keras.layers.Flatten(),
        keras.layers.Dense(3),
    ]
    model = keras.Sequential([keras.Input(toys.SHAPE), *layers])
    images, labels = (toys.grey_images() - 0.3) / 0.4, np.arange(16) % 3
    ours = {"epsilon": 0.2, "norm": norm, "targeted": targeted}
    theirs = {"norm": NORMS[norm], "clip_min": 0, "clip_max": 1, "y": labels, "targeted": targeted}
    np.testing.assert_allclose(
        attacks.fgsm(model, images, labels, **ours),
        fast_gradient_method(model, images, 0.2, **theirs),
        atol=1e-5,
    )
    np.testing.assert_allclose(
        attacks.pgd(
            model,
            images,
            labels,
            steps=5,
            step_size=0.07,
            random_start=False,
            keep_best=False,
            **ours,
        ),
        projected_gradient_descent(model, images, 0.2, 0.07, 5, **theirs),
        atol=1e-5,
    )


def test_pgd_is_as_strong_as_cleverhans_on_mnist(cnn, digits):
    images, labels = digits
    ours = attacks.pgd(
        cnn, images, labels, epsilon=2, norm="l2", steps=10, step_size=1, random_start=False
    )
    theirs = projected_gradient_descent(cnn, images, 2, 1, 10, 2, clip_min=0, clip_max=1, y=labels)
    wins = [attacks.succeeded(cnn, found, labels).sum() for found in (ours, theirs)]
    assert wins[0] >= wins[1] > 10


@given(
    norm=st.sampled_from(list(NORMS)),
    epsilon=st.floats(0, 1, allow_subnormal=False),
    step_size=st.floats(0.01, 3),
    stop_early=st.booleans(),
    count=st.integers(0, 5),
    seed=st.integers(0, 99),
)
def test_results_stay_in_the_budget_and_in_range(norm, epsilon, step_size, stop_early, count, seed):
    images = np.random.default_rng(seed).choice([0.0, 0.4, 1.0], (count, *toys.SHAPE))
    settings = {
        "norm": norm,
        "steps": 3,
        "step_size": step_size,
        "stop_early": stop_early,
        "seed": seed,
    }
    found = attacks.pgd(MODEL, images, np.zeros(count), epsilon=epsilon, **settings)
    assert (found.shape, found.dtype) == (images.shape, np.float32)
    assert ((found >= 0) & (found <= 1)).all()
    for change in found - images:
        assert np.linalg.norm(change.ravel(), NORMS[norm]) <= epsilon + 1e-6


@pytest.mark.parametrize("norm", NORMS)
def test_the_seed_matters_and_the_batch_size_does_not(norm):
    def run(**settings):
        return attacks.pgd(
            MODEL,
            toys.grey_images(),
            None,
            epsilon=0.1,
            norm=norm,
            steps=1,
            step_size=0.01,
            **settings,
        )

    np.testing.assert_allclose(run(batch_size=3), run(batch_size=16), atol=1e-6)
    assert np.abs(run(seed=1) - run(seed=0)).max() > 0.01


def test_stopping_early_fools_the_same_images_with_smaller_changes(cnn, digits):
    settings = {"epsilon": 0.15, "steps": 20, "random_start": False}
    full, early = (attacks.pgd(cnn, *digits, stop_early=stop, **settings) for stop in (False, True))
    fooled = attacks.succeeded(cnn, full, digits[1])
    assert 0 < fooled.sum() < len(fooled)
    np.testing.assert_array_equal(attacks.succeeded(cnn, early, digits[1]), fooled)
    sizes = [
        attacks.distance(found, digits[0], norm="l2")[fooled].mean() for found in (early, full)
    ]
    assert sizes[0] < sizes[1]


def test_l2_starts_are_uniform_in_the_ball():
    starts = as_norm("l2").start(np.random.default_rng(0), (2000, 2, 2, 1))
    volumes = np.linalg.norm(starts.reshape(2000, 4), axis=1) ** 4
    assert stats.kstest(volumes, "uniform").pvalue > 0.01


def test_a_model_is_traced_once_and_its_new_weights_are_seen():
    model, weights, biases = toys.linear(classes=2)
    calls = []
    model.add(keras.layers.Lambda(lambda z: calls.append(tf.executing_eagerly()) or z))
    images, labels = toys.grey_images(), np.zeros(16)
    before = attacks.pgd(model, images, labels, epsilon=0.1)
    calls.clear()
    model.set_weights([-weights, biases])
    after = attacks.pgd(model, images[:5], labels[:5], epsilon=0.05, steps=7, batch_size=2)
    assert calls == []
    np.testing.assert_allclose(after - images[:5], (images - before)[:5] / 2, atol=1e-6)


def test_a_function_is_attacked_as_it_is_now():
    sign, images = [1.0], toys.grey_images()

    def model(batch):
        return sign[0] * MODEL(batch)[:, :2]

    before = attacks.fgsm(model, images, np.zeros(16), epsilon=0.1)
    sign[0] = -1.0
    after = attacks.fgsm(model, images, np.zeros(16), epsilon=0.1)
    np.testing.assert_allclose(after - images, images - before, atol=1e-6)


def test_without_labels_the_predictions_are_attacked():
    images = toys.grey_images()
    expected = attacks.fgsm(MODEL, images, models.predict(MODEL, images), epsilon=0.1)
    np.testing.assert_array_equal(attacks.fgsm(MODEL, images, None, epsilon=0.1), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "l1"}, "norm"),
        ({"steps": 0}, "steps"),
        ({"step_size": 0}, "step_size"),
        ({"batch_size": 0}, "batch_size"),
        ({"restarts": 2, "random_start": False}, "random_start"),
        ({"targeted": True}, "needs labels"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        attacks.pgd(MODEL, toys.grey_images(), None, epsilon=0.1, **settings)


@pytest.mark.parametrize("attack", [attacks.pgd, attacks.apgd])
def test_a_loss_of_ones_own_is_climbed_as_it_is_now(attack):
    (model, weights, _), images, wanted = toys.linear(), toys.grey_images(), [0]

    def loss(logits, labels):
        return logits[:, wanted[0]] - tf.gather(logits, labels, batch_dims=1)

    labels = np.full(16, 2)
    for wanted[0] in (0, 1):
        found = attack(model, images, labels, epsilon=0.2, loss=loss, steps=5, stop_early=False)
        best = 0.2 * np.sign(weights[:, wanted[0]] - weights[:, 2])
        np.testing.assert_allclose((found - images).reshape(16, -1), [best] * 16, atol=1e-6)
    with pytest.raises(ValueError, match="one value per image"):
        attack(
            model,
            images,
            labels,
            epsilon=0.2,
            loss=lambda logits, _: tf.reduce_sum(logits),
            stop_early=False,
        )
    with pytest.raises(ValueError, match="loss must be"):
        attack(model, images, labels, epsilon=0.2, loss="unknown")
