import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advbook import attacks, datasets, evaluation, zoo
from advbook.attacks._evade import orthogonal_step
from advbook.detectors import LikelihoodDetector, SqueezingDetector


@pytest.fixture(scope="module")
def detector():
    return zoo.load("mnist/small-vae-predictions")


@given(st.integers(0, 999))
def test_the_orthogonal_step_is_the_published_formula(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 6)).astype(np.float32)
    fool, hide = (np.reshape([v, v], (2, 3, 2, 1)) for v in (a, b))
    steps = orthogonal_step(fool, hide, np.array([False, True]), np.full((2, 3, 2, 1), 0.5))
    expected = [a - (a @ b) / (b @ b) * b, b - (a @ b) / (a @ a) * a]
    np.testing.assert_allclose(np.reshape(steps, (2, 6)), expected, atol=1e-5)


@pytest.mark.parametrize("method", ["joint", "orthogonal", "selective"])
@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 3), ("linf", 0.25)])
def test_knowing_the_detector_beats_ignoring_it(detector, digits, method, norm, epsilon):
    images, labels = digits
    budget = {"epsilon": epsilon, "norm": norm, "steps": 40}
    aware = attacks.evade(detector, images, labels, method=method, **budget)
    unaware = attacks.pgd(detector.classifier, images, labels, **budget)
    assert attacks.distance(aware, images, norm=norm).max() <= epsilon + 1e-5
    shares = [evaluation.judge(detector, x, labels).evaded.mean() for x in (aware, unaware)]
    assert shares[0] > shares[1] + 0.3


def test_with_no_real_limit_every_target_is_reached_unseen(detector, digits):
    targets = (digits[1][:16] + 3) % 10
    found = attacks.evade(detector, digits[0][:16], targets, epsilon=1, targeted=True)
    assert attacks.succeeded(detector.classifier, found, targets, targeted=True).all()
    assert not detector.predict(found).any()


def test_an_unknown_method_is_refused(detector, digits):
    with pytest.raises(ValueError, match="'joint' or 'orthogonal'"):
        attacks.evade(detector, *digits, epsilon=0.1, method="pgd")


def test_the_same_attack_gets_past_squeezing(digits):
    detector, (images, labels) = SqueezingDetector(zoo.load("mnist/strided"), bits=3), digits
    detector.infer_threshold(images)
    aware = attacks.evade(detector, images, labels, epsilon=0.3, method="selective", steps=30)
    unaware = attacks.fgsm(detector.classifier, images, labels, epsilon=0.3)
    shares = [evaluation.judge(detector, x, labels).evaded.mean() for x in (aware, unaware)]
    assert shares[0] > 0.9 > shares[1]


def test_the_same_attack_gets_past_a_likelihood_threshold():
    pixelcnn, resnet = zoo.load("fashion_mnist/pixelcnn"), zoo.load("fashion_mnist/resnet")
    detector = LikelihoodDetector(resnet, pixelcnn, threshold=4.0)
    images, labels = datasets.load("fashion_mnist", "sample", 8)
    gently = {"method": "selective", "step_size": 0.025, "random_start": False, "keep_black": True}
    aware = attacks.evade(detector, images, labels, epsilon=0.1, steps=30, **gently)
    # The score is so jagged that another processor's rounding moves this count by one or two.
    assert evaluation.judge(detector, aware, labels).evaded.sum() >= 3
    assert detector.predict(attacks.fgsm(resnet, images, labels, epsilon=0.1)).all()
