from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import linprog

from advbook import attacks, evaluation, models, zoo
from advbook.detectors import SqueezingDetector
from tests import disguises, toys

SHORT = {"epsilon": disguises.EPSILON, "queries": 20, "source": toys.linear(4, disguises.SHAPE)[0]}


def audit(model=None, **settings):
    model = model or disguises.in_tensorflow()
    return evaluation.audit(model, disguises.IMAGES, disguises.LABELS, **SHORT, **settings)


def test_the_audit_of_a_linear_detector_agrees_with_a_linear_program():
    kernel, bias, epsilon = disguises.KERNEL, disguises.BIAS, disguises.EPSILON
    normal = kernel[:, 1] - kernel[:, 0] / 2 + np.random.default_rng(5).normal(0, 0.3, len(kernel))
    detector = SimpleNamespace(score=lambda images: np.reshape(images, (len(images), -1)) @ normal)
    detector.threshold = np.quantile(detector.score(disguises.IMAGES), 0.6)

    def stands(x, label):
        room = detector.threshold - x @ normal
        for other in {0, 1, 2, 3} - {label}:
            slope, offset = kernel[:, label] - kernel[:, other], bias[label] - bias[other]
            best = linprog(slope, [normal], [room], bounds=(-epsilon, epsilon))
            if best.success and x @ slope + offset + best.fun < 0:
                return False
        return True

    exact = np.array([*map(stands, disguises.IMAGES.reshape(100, -1), disguises.LABELS)])
    report = audit(detector=detector)
    assert report.survivors[exact].all() and report.survivors.sum() <= exact.sum() + 2
    assert exact.sum() > disguises.robust().sum() + 10 and report.added["evade"] > 10
    assert report.clean_accuracy == 0.6 and report.conclusive


def lead(images):
    return np.diff(np.sort(disguises.in_numpy(images), axis=1)[:, -2:])[:, 0]


def test_against_a_model_that_rejects_doubtful_images_the_attacker_must_be_sure():
    report = audit(detector=SimpleNamespace(score=lambda images: -lead(images), threshold=-0.5))
    found = report.adversarial_images[~report.survivors]
    assert (lead(found) >= 0.5).all()
    assert (disguises.in_numpy(found).argmax(axis=1) != disguises.LABELS[~report.survivors]).all()
    # An example that beats all three other classes by the threshold exists at least here.
    logits, kernel = disguises.in_numpy(disguises.IMAGES), disguises.KERNEL.T
    beatable = np.zeros(100, bool)
    for other in range(4):
        step = disguises.EPSILON * np.sign(kernel[other] - kernel[disguises.LABELS])
        moved = np.sort(after := logits + step @ kernel.T, axis=1)
        beatable |= (after.argmax(axis=1) != disguises.LABELS) & (moved[:, -1] - moved[:, -2] > 0.5)
    assert beatable.mean() > 0.5 and not report.survivors[beatable].any() and report.conclusive


@pytest.mark.parametrize("framework", ["NumPy", "TensorFlow"])
def test_an_answer_of_minus_one_is_a_rejection_and_no_win(framework):
    def model(images):
        if framework == "NumPy":
            return np.where(lead(images) < 0.5, -1, disguises.in_numpy(images).argmax(axis=1))
        best = tf.math.top_k(disguises.in_tensorflow()(images), 2)
        return tf.where(best.values[:, 0] - best.values[:, 1] < 0.5, -1, best.indices[:, 0])

    report = audit(model, rounds=2, steps=20)
    broken = ~report.survivors
    assert broken.mean() >= 0.72  # a linear program breaks 0.75
    assert (np.array(model(report.adversarial_images[broken])) >= 0).all()


def test_a_detector_that_gives_no_hold_is_inconclusive():
    report = audit(detector=SimpleNamespace(score=lambda x: np.ones(len(x)), threshold=0), steps=5)
    assert (report.clean_accuracy, report.robust_accuracy, report.conclusive) == (0, 1, False)


def test_any_detector_can_be_judged(cnn, digits):
    detector, labels = SqueezingDetector(cnn), digits[1]
    detector.infer_threshold(digits[0])
    found = attacks.fgsm(cnn, *digits, epsilon=0.2)
    evaded = attacks.succeeded(cnn, found, labels) & ~detector.predict(found)
    bare = SimpleNamespace(score=detector.score, threshold=detector.threshold)
    np.testing.assert_array_equal(evaluation.judge(detector, found, labels).evaded, evaded)
    np.testing.assert_array_equal(evaluation.judge(bare, found, labels, model=cnn).evaded, evaded)
    with pytest.raises(ValueError, match="pass that as `model`"):
        evaluation.judge(bare, found, labels)


def test_outcomes_follow_the_detector_and_count_clean_errors(digits):
    detector, (images, labels) = zoo.load("mnist/small-vae-predictions"), digits
    labels = np.where(np.arange(64) < 8, (labels + 1) % 10, labels)
    images = np.concatenate(
        [images[:32], attacks.fgsm(detector.classifier, images[32:], labels[32:], epsilon=0.2)]
    )
    outcomes = evaluation.judge(detector, images, labels)
    wrong = models.predict(detector.classifier, images) != labels
    np.testing.assert_array_equal(outcomes.evaded, wrong & ~detector.predict(images))
    np.testing.assert_array_equal(
        outcomes.wrong_after_correction, detector.correct(images) != labels
    )
    assert outcomes.evaded[:8].any()


def test_attempts_that_each_win_a_different_half_add_up(digits):
    detector, (images, labels) = zoo.load("mnist/small-vae-predictions"), digits
    good = ~detector.predict(images, seed=1) & (
        models.predict(detector.classifier, images) == labels
    )
    sevens, ones = (images[good & (labels == digit)][:2] for digit in (7, 1))
    attempts = [np.stack([ones[0], sevens[1]]), np.stack([sevens[0], ones[1]])]
    np.testing.assert_array_equal(evaluation.strongest(detector, attempts, [7, 7]), ones)
