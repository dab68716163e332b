"""The audit on linear models, whose robust accuracy is known exactly, behind various disguises."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from advbook import attacks, evaluation, models
from tests import toys

MODEL, WEIGHTS, BIASES = toys.linear(classes=10)
IMAGES = toys.grey_images(200)
LABELS = models.predict(MODEL, IMAGES)
LABELS[:20] = (LABELS[:20] + 1) % 10  # clean errors
QUICK = {"steps": 20, "queries": 50, "source": toys.linear(classes=10, seed=3)[0]}


def exact(epsilon, norm="linf"):
    return (toys.nearest(WEIGHTS, BIASES, IMAGES, norm) > epsilon) & (np.arange(200) >= 20)


def mentions(report, *words):
    """Check that the report has one warning for each of these words, and no other."""
    assert len(report.warnings) == len(words), report.warnings
    for word, warning in zip(words, report.warnings, strict=True):
        assert word in warning


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.005), ("l2", 0.03)])
def test_the_default_audit_finds_the_exact_accuracy(norm, epsilon):
    report = evaluation.audit(MODEL, IMAGES, LABELS, epsilon=epsilon, norm=norm)
    robust = exact(epsilon, norm)
    assert 0.3 < robust.mean() < 0.7
    assert robust.mean() <= report.robust_accuracy <= robust.mean() + 0.005
    assert report.clean_accuracy == 0.9
    assert report.interval == stats.binomtest(report.standing["Square"].sum(), 200).proportion_ci()
    assert list(report.added) == ["APGD-CE", "APGD-DLR", "transfer", "Square"]
    assert sum(report.added.values()) == round(200 * (0.9 - report.robust_accuracy))
    found = report.adversarial_images
    assert attacks.distance(found, IMAGES, norm=norm).max() <= epsilon + 1e-6
    np.testing.assert_array_equal(models.predict(MODEL, found) == LABELS, report.standing["Square"])
    assert str(report.robust) in str(report)
    mentions(report)


@pytest.mark.parametrize(
    ("scale", "softmax", "words"),
    [
        (1e-4, False, ()),
        (1000, False, ("overconfident",)),
        (1, True, ("probabilities",)),
        (1000, True, ("probabilities", "overconfident")),
    ],
)
def test_scaling_and_softmax_change_only_the_warnings(scale, softmax, words):
    model = toys.linear(classes=10, scale=scale)[0]
    if softmax:
        model.add(keras.layers.Softmax())
    report = evaluation.audit(model, IMAGES, LABELS, epsilon=0.005, **QUICK)
    assert report.robust_accuracy == pytest.approx(exact(0.005).mean(), abs=0.02)
    mentions(report, *words)


def in_numpy(images):
    return tf.ensure_shape(tf.numpy_function(np.copy, [images], tf.float32), images.shape)


@pytest.mark.parametrize(
    "step",
    [
        lambda images: tf.round(images * 1e4) / 1e4,
        lambda images: tf.cast(tf.cast(images * 1e4, tf.int32), tf.float32) / 1e4,
        lambda images: 1 - tf.floor(1e4 * tf.stop_gradient(1 - images)) / 1e4,
        in_numpy,
    ],
)
def test_bpda_sees_through_a_step_with_no_gradient(step):
    report = evaluation.audit(lambda x: MODEL(step(x)), IMAGES, LABELS, epsilon=0.005, **QUICK)
    assert report.robust_accuracy == pytest.approx(exact(0.005).mean(), abs=0.02)
    mentions(report, "gradient is zero", "BPDA")


@pytest.mark.parametrize(("compare", "sign"), [(tf.greater, 1), (tf.less, -1)])
def test_bpda_keeps_the_direction_of_a_comparison(compare, sign):
    model, weights, _ = toys.linear(classes=2)
    view = attacks.BPDA(lambda x: model(tf.cast(compare(x, 0.5), tf.float32)), toys.SHAPE)
    found = attacks.fgsm(view, IMAGES[:1], [0], epsilon=0.1)
    expected = sign * 0.1 * np.sign(weights[:, 1] - weights[:, 0])
    np.testing.assert_allclose((found - IMAGES[:1]).ravel(), expected, atol=1e-6)


def test_a_misleading_gradient_is_caught_by_the_black_box_attacks():
    @tf.custom_gradient
    def reversed_gradient(images):
        return tf.identity(images), lambda gradient: -gradient

    def model(images):
        return MODEL(reversed_gradient(images))

    report = evaluation.audit(model, IMAGES, LABELS, epsilon=0.005, **QUICK | {"queries": 3000})
    assert report.robust_accuracy == pytest.approx(exact(0.005).mean(), abs=0.02)
    assert any("Black-box" in warning for warning in report.warnings)


def test_a_model_that_no_budget_moves_is_called_out():
    def constant(images):
        return tf.stack([5 + 0 * images[:, 0, 0, 0], 1e-3 * images[:, 0, 0, 0]], 1)

    report = evaluation.audit(constant, IMAGES, np.zeros(200), epsilon=0.005, **QUICK)
    mentions(report, "larger epsilon")


def test_a_random_model_gets_its_expected_accuracy():
    model, weights, biases = toys.linear(classes=2)
    images, normal = toys.grey_images(1500), weights[:, 0] - weights[:, 1]
    leads = images.reshape(1500, -1) @ normal + biases[0] - biases[1]
    worst = np.abs(leads) - 0.01 * np.abs(normal).sum()
    expected = stats.norm.cdf(worst / (0.05 * np.linalg.norm(normal))).mean()

    def noisy(batch):
        return model(batch + 0.05 * tf.random.normal(tf.shape(batch)))

    tf.random.set_seed(0)
    settings = QUICK | {"source": model, "steps": 10, "draws": 8, "batch_size": 4000}
    report = evaluation.audit(noisy, images, leads < 0, epsilon=0.01, **settings)
    assert report.robust_accuracy == pytest.approx(expected, abs=0.03)
    assert "random" in report.warnings[0]


def test_no_budget_gives_the_clean_accuracy_and_bad_input_is_refused():
    report = evaluation.audit(MODEL, IMAGES, LABELS, epsilon=0)
    assert report.robust_accuracy == 0.9
    np.testing.assert_array_equal(report.adversarial_images, IMAGES)
    for images, epsilon, message in [(IMAGES[:0], 0.1, "no images"), (IMAGES, 8, "8/255")]:
        with pytest.raises(ValueError, match=message):
            evaluation.audit(MODEL, images, LABELS[: len(images)], epsilon=epsilon)


def test_the_grader_wants_both_the_budget_and_success():
    found = attacks.fgsm(MODEL, IMAGES, LABELS, epsilon=0.1)
    assert evaluation.grade(MODEL, found, IMAGES, LABELS, epsilon=0.1).passed
    assert not evaluation.grade(MODEL, IMAGES, IMAGES, LABELS, epsilon=0.1).passed
    found[7, 0, 0, 0] = IMAGES[7, 0, 0, 0] + 0.101
    result = evaluation.grade(MODEL, found, IMAGES, LABELS, epsilon=0.1)
    assert not result.passed and "Over the budget: 1 images" in str(result)
