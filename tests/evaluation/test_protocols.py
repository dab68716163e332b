"""The named efforts, the checks on a trusted gradient, the curve, and 8-bit examples."""

import numpy as np
import pytest
import tensorflow as tf

from advbook import attacks, evaluation, models
from advbook.attacks.norms import NORMS
from tests import toys
from tests.attacks.test_annealing import BIASES, EXACT, IMAGES, LABELS, MODEL, WEIGHTS


@pytest.mark.parametrize("norm", NORMS)
def test_one_audit_gives_the_exact_curve_in_every_norm(norm):
    epsilon = np.sort(EXACT[norm])[24] * (1 if norm == "l0" else 1.02)
    report = evaluation.audit(
        MODEL, IMAGES, LABELS, epsilon=epsilon, norm=norm, effort="quick", curve=True
    )
    assert report.conclusive and len(report.curve) >= 3
    for budget, accuracy in report.curve.items():
        exact = np.mean(EXACT[norm] > budget)
        assert exact <= accuracy.value <= exact + 0.051, budget
    assert (report.distances >= 0.999 * EXACT[norm]).all()
    assert NORMS[norm].title in report.findings.verdict


def test_the_curve_of_a_black_box_does_not_rest_on_a_gradient():
    def model(images):
        return np.reshape(images, (len(images), -1)) @ WEIGHTS + BIASES

    short = {"steps": 10, "queries": 20, "source": MODEL}
    report = evaluation.audit(model, IMAGES, LABELS, epsilon=0.02, curve=True, **short)
    exact = [np.mean(EXACT["linf"] > budget) for budget in report.curve]
    np.testing.assert_allclose([each.value for each in report.curve.values()], exact, atol=0.03)


def test_more_effort_takes_more_gradients_and_a_setting_overrides_it():
    counts, few = {}, (IMAGES[:2], LABELS[:2])
    for effort, steps in [("quick", None), ("standard", None), ("quick", 300)]:
        meter = attacks.Meter(MODEL)
        report = evaluation.audit(meter, *few, epsilon=1e-4, effort=effort, steps=steps, queries=5)
        counts[str(report.setup.effort)] = meter.backward
        assert report.findings.settings["effort"] == effort
    assert list(counts) == [
        "quick, 5 queries",
        "standard, 5 queries",
        "quick, 300 steps, 5 queries",
    ]
    assert (np.diff(np.log2(list(counts.values()))) > 1).all()
    with pytest.raises(ValueError, match="'quick' or 'standard' or 'thorough', not 'fast'"):
        evaluation.audit(MODEL, *few, epsilon=0.1, effort="fast")


@pytest.mark.parametrize("share", [1, 0.05])
def test_square_takes_over_where_an_exact_gradient_misses_a_trapdoor(share):
    """The door opens if a patch is brighter by just the budget. No gradient leads to it."""
    images, weak = toys.grey_images(100, (6, 6, 1)), np.arange(100) < 100 * share
    images[:, 1:5, 1:5] = np.where(weak, 0.5, 0.4)[:, None, None, None]

    def door(batch):
        return np.float32(20) * (batch[:, 1:5, 1:5] > 0.5199).all(axis=(1, 2, 3))

    def model(batch):
        opened = tf.ensure_shape(tf.numpy_function(door, [batch], tf.float32), [None])
        score = tf.reduce_sum(0.5 - batch, (1, 2, 3)) - 6 + opened
        return tf.stack([0 * score, score], axis=1)

    report = evaluation.audit(model, images, np.zeros(100), epsilon=0.02, effort="quick")
    np.testing.assert_array_equal(report.survivors, ~weak)
    assert report.added["Square"] > 0.5 * weak.sum() and "transfer" not in report.added


def test_a_unit_that_is_dead_all_around_the_image_is_woken():
    images, signs = 0 * IMAGES + 0.5, np.sign(WEIGHTS[:, :1])

    def model(batch):
        centred = tf.reshape(batch - 0.5, (-1, 240))
        score = centred[:, :1] - 1 + 9 * tf.nn.relu(centred @ signs - 0.3 * 0.01 * 240)
        return tf.concat([0 * score, score], axis=1)

    report = evaluation.audit(model, images, np.zeros(40), epsilon=0.01, effort="quick")
    assert report.robust_accuracy <= 0.05


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_a_steep_class_at_the_back_shapes_the_whole_curve(norm):
    images, labels = np.full((8, 8, 10, 3), 0.5, np.float32), np.zeros(8)
    weights = np.random.default_rng(0).normal(size=(240, 20)) * np.r_[np.ones(19), 300]
    biases = -0.5 * weights.sum(axis=0) + np.r_[20, np.zeros(18), -300]
    distance = toys.nearest(weights, biases, images, norm)[0]
    report = evaluation.audit(
        lambda x: tf.reshape(x, (-1, 240)) @ weights.astype("f") + biases.astype("f"),
        *(images, labels),
        epsilon=distance / 1.4,
        norm=norm,
        effort="quick",
        curve=True,
    )
    assert [each.value for each in report.curve.values()] == [1, 1, 1, 1, 0]


def test_a_weak_model_is_neither_probed_nor_raced():
    meter = attacks.Meter(MODEL)
    report = evaluation.audit(meter, IMAGES, LABELS, epsilon=0.2)
    assert report.robust_accuracy == 0 and report.conclusive and meter.backward < 4 * len(IMAGES)


@pytest.mark.parametrize(("levels", "whole_levels"), [(0.9, 0), (3.9, 3), (5, 5)])
def test_8_bit_examples_are_those_that_whole_levels_allow(levels, whole_levels):
    report = evaluation.audit(MODEL, IMAGES, LABELS, epsilon=levels / 255, effort="quick")
    np.testing.assert_array_equal(report.eight_bit, EXACT["linf"] <= whole_levels / 255)
    real, files = report.findings.examples.values()
    assert real == np.sum(EXACT["linf"] <= levels / 255) > 0
    assert f"Of the {real} examples, {files} work as 8-bit files" in str(report)
    saved = np.round(255 * report.adversarial_images).astype(np.uint8)
    assert (models.predict(MODEL, saved) != LABELS)[report.eight_bit].all()
    assert attacks.distance(report.adversarial_images, IMAGES).max() <= levels / 255 + 1e-6
