"""The race, FMN and Sparse-RS, against closed forms and against attacks that they should beat."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from advbook import attacks, models, zoo
from advbook.attacks import losses
from advbook.attacks.norms import NORMS
from advbook.victims.victim import IN_NUMPY
from tests import toys

SHAPE = (8, 10, 3)
MODEL, WEIGHTS, BIASES = toys.linear(classes=5, shape=SHAPE)
IMAGES = np.round(255 * (0.5 + 2 * (toys.grey_images(40, SHAPE) - 0.5))) / np.float32(255)
LABELS = models.predict(MODEL, IMAGES)
EXACT = {norm: toys.nearest(WEIGHTS, BIASES, IMAGES, norm) for norm in NORMS}
every_norm = pytest.mark.parametrize("norm", NORMS)


@every_norm
def test_fmn_finds_the_smallest_perturbation_of_a_linear_model(norm):
    found = attacks.fmn(MODEL, IMAGES, LABELS, norm=norm)
    ratios = attacks.distance(found, IMAGES, norm=norm) / EXACT[norm]
    assert attacks.succeeded(MODEL, found, LABELS).all()
    assert ratios.min() > 0.999 and np.median(ratios) < 1.015 and np.quantile(ratios, 0.9) < 1.1


@every_norm
def test_the_race_breaks_just_the_images_that_can_be_broken(norm):
    epsilon = np.sort(EXACT[norm])[20] * (1 if norm == "l0" else 1.02)
    found = attacks.race(MODEL, IMAGES, LABELS, epsilon=epsilon, norm=norm)
    assert attacks.distance(found, IMAGES, norm=norm).max() <= epsilon * (1 + 1e-4)
    assert (attacks.succeeded(MODEL, found, LABELS) != (EXACT[norm] <= epsilon)).sum() <= 1


@pytest.mark.parametrize("norm", ["l0", "l1"])
def test_sparse_rs_needs_no_gradient(norm):
    epsilon, oracle = {"l0": 2, "l1": 2.5}[norm], attacks.Oracle(MODEL)
    easy = EXACT[norm] <= 0.7 * epsilon
    found = attacks.sparse_rs(oracle, IMAGES, LABELS, epsilon=epsilon, norm=norm, queries=600)
    assert attacks.distance(found, IMAGES, norm=norm).max() <= epsilon * (1 + 1e-5)
    assert attacks.succeeded(MODEL, found, LABELS)[easy].mean() > 0.8
    assert easy.sum() > 8 and oracle.spent.max() <= 600


def test_a_norm_or_a_budget_that_makes_no_sense_is_refused():
    with pytest.raises(ValueError, match="'l0' or 'l1', not 'l2'"):
        attacks.sparse_rs(MODEL, IMAGES, LABELS, epsilon=1, norm="l2")
    with pytest.raises(ValueError, match="whole number of pixels"):
        attacks.race(MODEL, IMAGES, LABELS, epsilon=0.03, norm="l0")


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_fmn_can_keep_to_8_bit_images(norm):
    found = attacks.fmn(MODEL, IMAGES, LABELS, norm=norm, eight_bit=True)
    saved = np.round(255 * found).astype(np.uint8)
    assert attacks.succeeded(MODEL, saved, LABELS).all()
    assert np.median(attacks.distance(saved, IMAGES, norm=norm) / EXACT[norm]) < 1.3


def test_noise_finds_what_apgd_misses_on_a_network_that_thresholds(digits):
    model, budget = zoo.load("mnist/adversarial-pgd"), {"epsilon": 2.0, "norm": "l2"}
    images, labels = (each[:32] for each in digits)
    raced, plain = (
        attacks.succeeded(model, attack(model, images, labels, **budget), labels).mean()
        for attack in (attacks.race, attacks.apgd)
    )
    assert raced > plain + 0.3


def test_the_race_spends_its_gradients_on_few(digits):
    meter = attacks.Meter(zoo.load("mnist/adversarial-pgd"))
    attacks.race(meter, *digits, epsilon=0.3, steps=40)
    assert 30 < meter.backward / len(digits[0]) < 9 * 40 / 3


@given(st.integers(0, 999))
def test_the_loss_in_numpy_is_the_loss_in_tensorflow(seed):
    rng = np.random.default_rng(seed)
    logits, labels = tf.constant(rng.normal(0, 30, (6, 4)), tf.float32), rng.integers(4, size=6)
    targets = np.where(np.arange(6) < 3, losses.ANY, (labels + 1) % 4)
    for loss, given_labels in [(losses.towards, (labels, targets)), (losses.log_odds, (labels,))]:
        with tf.GradientTape() as tape:
            tape.watch(logits)
            expected = loss(logits, *given_labels)
        value, slope = IN_NUMPY[loss](logits.numpy(), *given_labels)
        np.testing.assert_allclose(value, expected, rtol=1e-5, atol=1e-4)
        np.testing.assert_allclose(slope, tape.gradient(expected, logits), atol=1e-5)


def test_an_image_between_levels_is_not_rounded_out_of_its_budget():
    found = attacks.race(
        MODEL, IMAGES + 1e-3, LABELS, epsilon=1, norm="l0", steps=5, eight_bit=True
    )
    assert attacks.distance(found, IMAGES + 1e-3, norm="l0").max() == 0
