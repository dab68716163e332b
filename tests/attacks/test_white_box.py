"""The white-box attacks against closed forms, cleverhans and published figures."""

import keras
import numpy as np
import pytest
from cleverhans.tf2.attacks.momentum_iterative_method import momentum_iterative_method
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent
from scipy.special import softmax

from advbook import attacks, datasets, models
from advbook.attacks._apgd import checkpoints
from advbook.attacks.losses import dlr
from tests import toys

MODEL, WEIGHTS, BIASES = toys.linear(classes=5)
IMAGES = toys.grey_images(32)
LOGITS = IMAGES.reshape(32, -1) @ WEIGHTS + BIASES
LABELS = LOGITS.argmax(axis=1)
both_norms = pytest.mark.parametrize("norm", ["linf", "l2"])


@both_norms
@pytest.mark.parametrize("attack", [attacks.deepfool, attacks.carlini_wagner])
@pytest.mark.parametrize(
    ("classes", "shape"), [(2, toys.SHAPE), (10, toys.SHAPE), (10, (28, 28, 1))]
)
def test_minimal_attacks_come_within_a_tenth_of_the_nearest_example(attack, norm, classes, shape):
    model, weights, biases = toys.linear(classes, shape)
    images = toys.grey_images(32, shape)
    labels = models.predict(model, images)
    found = attack(model, images, labels, norm=norm)
    ratio = attacks.distance(found, images, norm=norm) / toys.nearest(weights, biases, images, norm)
    assert attacks.succeeded(model, found, labels).all()
    assert 0.999 < ratio.min() <= ratio.max() < 1.1


@both_norms
def test_carlini_wagner_clears_its_confidence_and_little_more(norm):
    model, weights, biases = toys.linear(classes=2)
    labels = models.predict(model, IMAGES)
    found = attacks.carlini_wagner(model, IMAGES, labels, norm=norm, confidence=2)
    logits = found.reshape(32, -1) @ weights + biases
    leads = (logits[:, 1] - logits[:, 0]) * (1 - 2 * labels)
    assert 2 <= leads.min() <= leads.max() < 2.3


@pytest.mark.parametrize(
    "attack", [attacks.deepfool, attacks.carlini_wagner, attacks.jsma, attacks.hop_skip_jump]
)
def test_an_image_that_is_already_misclassified_is_left_alone(attack):
    np.testing.assert_array_equal(attack(MODEL, IMAGES, (LABELS + 1) % 5), IMAGES)


@both_norms
def test_apgd_fools_exactly_the_images_that_can_be_fooled(norm):
    nearest = toys.nearest(WEIGHTS, BIASES, IMAGES, norm)
    epsilon = np.sort(nearest)[15:17].mean()
    found = attacks.apgd(MODEL, IMAGES, LABELS, epsilon=epsilon, norm=norm, loss="dlr")
    np.testing.assert_array_equal(attacks.succeeded(MODEL, found, LABELS), nearest < epsilon)


def test_apgd_follows_the_published_schedule_and_loss():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]
    logits = np.array([[1.0, 7.0, 2.0, 4.0, 0.0]], np.float32)
    for changed in (logits, 50 * logits + 3):
        assert dlr(changed, [1], [2]).numpy() == pytest.approx((7 - 2) / (7 - (2 + 1) / 2))


def test_apgd_is_at_least_as_strong_as_pgd_on_mnist(cnn, digits):
    auto, plain = (
        attacks.succeeded(cnn, attack(cnn, *digits, epsilon=0.12, steps=40), digits[1]).sum()
        for attack in (attacks.apgd, attacks.pgd)
    )
    assert auto >= plain > 10


@pytest.mark.parametrize("targeted", [False, True])
def test_bim_and_momentum_agree_with_cleverhans(targeted):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Flatten(), keras.layers.Dense(9, "tanh"), keras.layers.Dense(5)]
    model = keras.Sequential([keras.Input(toys.SHAPE), *layers])
    ours = {"epsilon": 0.2, "steps": 6, "step_size": 0.05, "targeted": targeted}
    theirs = {"clip_min": 0, "clip_max": 1, "y": LABELS, "targeted": targeted}
    bim = attacks.bim(model, IMAGES, LABELS, **ours)
    momentum = attacks.momentum(model, IMAGES, LABELS, decay=0.7, **ours)
    budget = (model, IMAGES, 0.2, 0.05, 6, np.inf)
    np.testing.assert_allclose(bim, projected_gradient_descent(*budget, **theirs), atol=1e-5)
    np.testing.assert_allclose(
        momentum,
        momentum_iterative_method(*budget, **theirs, decay_factor=0.7, sanity_checks=False),
        atol=1e-5,
    )
    assert np.abs(bim - momentum).max() > 0.04


def cross_entropy_gradient(labels):
    return ((softmax(LOGITS, axis=1) - np.eye(5)[labels]) @ WEIGHTS.T).reshape(IMAGES.shape)


def test_the_plain_step_and_step_ll_match_their_formulas():
    found = attacks.gradient_step(MODEL, IMAGES, LABELS, epsilon=1, step_size=0.01)
    np.testing.assert_allclose(found, IMAGES + 0.01 * cross_entropy_gradient(LABELS), atol=1e-6)
    found = attacks.step_ll(MODEL, IMAGES, LABELS, epsilon=0.1)
    expected = IMAGES - 0.1 * np.sign(cross_entropy_gradient(LOGITS.argmin(axis=1)))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_rfgsm_is_a_random_step_and_then_the_rest_of_the_budget():
    model, weights, _ = toys.linear(classes=2)
    found = attacks.rfgsm(model, IMAGES, np.zeros(32), epsilon=0.2, random_share=0.25)
    jump = (found - IMAGES).reshape(32, -1) - 0.15 * np.sign(weights[:, 1] - weights[:, 0])
    np.testing.assert_allclose(np.abs(jump), 0.05, atol=1e-6)
    assert np.mean(jump > 0) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("darken", [False, True])
def test_jsma_takes_the_pair_that_a_search_of_all_pairs_finds(darken):
    targets, extreme = (LABELS + 1) % 5, float(not darken)
    found = attacks.jsma(MODEL, IMAGES, targets, max_share=2.5 / 60, targeted=True, darken=darken)
    for image, result, p, target in zip(IMAGES, found, softmax(LOGITS, 1), targets, strict=True):
        jacobian = WEIGHTS @ (np.diag(p) - np.outer(p, p)) * (extreme - image.reshape(-1, 1))
        helps, hurts = jacobian[:, target], jacobian.sum(axis=1) - jacobian[:, target]
        a, b = np.add.outer(helps, helps), np.add.outer(hurts, hurts)
        saliency = np.triu((a > 0) * (b < 0) * a * -b, 1)
        pair = np.unravel_index(saliency.argmax(), saliency.shape)
        np.testing.assert_array_equal(np.flatnonzero(result == extreme), pair)


def test_jsma_reaches_the_published_figures_on_mnist(cnn):
    images, labels = datasets.load("mnist", "sample", 270)
    targets = (labels + 1 + np.arange(270) % 9) % 10
    found = attacks.jsma(cnn, images, targets, targeted=True)
    won = attacks.succeeded(cnn, found, targets, targeted=True)
    changed = attacks.distance(found, images, norm="l0") / 784
    assert won.mean() >= 0.97
    assert changed[won].mean() < 0.045
    assert changed.max() <= 0.145


@pytest.mark.parametrize(
    ("attack", "settings", "passes"),
    [
        (attacks.fgsm, {}, (1, 1)),
        (attacks.bim, {"steps": 7}, (7, 7)),
        (attacks.pgd, {"steps": 7}, (8, 7)),
        (attacks.deepfool, {}, (7, 12)),  # four checks; three steps with four rivals each
    ],
)
def test_an_attack_takes_no_needless_pass(attack, settings, passes):
    meter = attacks.Meter(MODEL)
    attack(meter, IMAGES[:0], None, epsilon=0.1)
    meter.forward = 0
    found = attack(meter, IMAGES, LABELS, epsilon=0.1, **settings)
    assert (meter.forward / 32, meter.backward / 32) == passes
    np.testing.assert_array_equal(found, attack(MODEL, IMAGES, LABELS, epsilon=0.1, **settings))
