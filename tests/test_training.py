"""Each objective against its formula, and what the recipes do to a small problem."""

import keras
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax, softmax

from advbook import attacks, models, training
from advbook.training.classifiers import make_examples
from advbook.training.fitting import Step
from tests import toys

MODEL, WEIGHTS, BIASES = toys.linear()
IMAGES, LABELS = toys.grey_images(), np.arange(16) % 3
ONE_HOT = np.eye(3, dtype=np.float32)[LABELS]


def logits(images=IMAGES):
    return images.reshape(len(images), -1) @ WEIGHTS + BIASES


def entropy(targets, values):
    return -(targets * log_softmax(values, axis=1)).sum(axis=1)


def losses(objective, progress=1.0, view=None):
    step = Step(keras.random.SeedGenerator(0), progress)
    tensors = map(keras.ops.array, (IMAGES, ONE_HOT))
    return np.array(objective(view or models.Logits(MODEL, toys.SHAPE), *tensors, step))


GRADIENT = (softmax(logits(), axis=1) - ONE_HOT) @ WEIGHTS.T
CLEAN = entropy(ONE_HOT, logits())
FGSM = entropy(ONE_HOT, logits(IMAGES + 0.1 * np.sign(GRADIENT).reshape(IMAGES.shape)))
SPREAD = np.abs(WEIGHTS.T[LABELS, None] - WEIGHTS.T).sum(axis=2)


@pytest.mark.parametrize(
    ("objective", "progress", "expected"),
    [
        (training.CrossEntropy(20), 1, entropy(ONE_HOT, logits() / 20)),
        (training.LabelSmoothing(0.1), 1, entropy(np.where(ONE_HOT, 0.9, 0.05), logits())),
        (training.GradientPenalty(2), 1, CLEAN + 2 * np.square(GRADIENT).sum(axis=1)),
        (training.Adversarial(0.1, 1, random_start=False), 1, FGSM),
        (training.Adversarial(0.2, 1, None, False, 0.25, 0.5), 0.25, CLEAN / 4 + 3 * FGSM / 4),
        (training.NoisyFGSM(0.1, noise=0), 1, FGSM),
        (training.TRADES(0.1, beta=0), 1, CLEAN),
        (training.IntervalBounds(0.1), 1, entropy(ONE_HOT, logits() + 0.1 * SPREAD)),
        (training.IntervalBounds(0.1), 0, CLEAN),
    ],
)
def test_an_objective_matches_its_formula(objective, progress, expected):
    np.testing.assert_allclose(losses(objective, float(progress)), expected, rtol=1e-3, atol=1e-4)


def seen_by(objective):
    seen = []
    view = models.Logits(lambda batch: seen.append(np.array(batch)) or MODEL(batch), toys.SHAPE)
    return losses(objective, view=view), seen[-1]


def test_mixup_blends_images_and_labels_alike():
    found, blends = seen_by(training.Mixup())
    others = np.roll(IMAGES, 1, axis=0)
    weight = np.median((blends - others) / (IMAGES - others), axis=(1, 2, 3))[:, None]
    assert 0 < weight.min() < 0.3 < 0.7 < weight.max() < 1
    targets = weight * ONE_HOT + (1 - weight) * np.roll(ONE_HOT, 1, axis=0)
    np.testing.assert_allclose(found, entropy(targets, logits(blends)), rtol=1e-3)


@pytest.mark.parametrize("alpha", [0.4, 4])
def test_mixups_weights_follow_the_beta_distribution(alpha):
    images, seen = np.arange(2000, dtype=np.float32).reshape(-1, 1, 1, 1) % 2, []
    step = Step(keras.random.SeedGenerator(0), 1.0)
    targets = images[:, 0, 0]
    training.Mixup(alpha)(lambda x, training: seen.append(x) or targets, images, targets, step)
    assert stats.kstest(np.ravel(seen[0]), stats.beta(alpha, alpha).cdf).pvalue > 0.01


def test_gaussian_noise_is_not_clipped():
    assert np.std(seen_by(training.GaussianNoise(2.0))[1] - IMAGES) == pytest.approx(2, rel=0.1)


def test_random_fgsm_attacks_half_of_the_images_away_from_the_prediction():
    found, seen = seen_by(training.RandomFGSM(0.05))
    np.testing.assert_array_equal(seen[::2], IMAGES[::2])
    change = (seen - IMAGES)[1::2].reshape(8, -1)
    budgets = np.abs(change).max(axis=1, keepdims=True)
    assert 0 < budgets.min() < budgets.max() / 2 <= 0.05
    away = (softmax(logits(), axis=1) - np.eye(3)[logits().argmax(axis=1)]) @ WEIGHTS.T
    np.testing.assert_allclose(change, budgets * np.sign(away[1::2]), atol=1e-6)
    weights = np.tile([1, 0.3], 8) / 0.65
    np.testing.assert_allclose(found, weights * entropy(ONE_HOT, logits(seen)), rtol=1e-3)


def test_noisy_fgsm_is_not_projected_back():
    change = np.abs(seen_by(training.NoisyFGSM(0.02))[1] - IMAGES)
    assert 0.055 < change.max() < 0.06 + 1e-6


def test_trades_finds_a_corner_of_the_box_and_pays_for_its_divergence():
    found, seen = seen_by(training.TRADES(0.1, beta=2, steps=5))
    clean, attacked = (log_softmax(logits(part), axis=1) for part in np.split(seen, 2))
    np.testing.assert_array_equal(seen[:16], IMAGES)
    assert np.isclose(np.abs(seen[16:] - IMAGES), 0.1).mean() > 0.9
    divergence = (np.exp(clean) * (clean - attacked)).sum(axis=1)
    np.testing.assert_allclose(found, CLEAN + 2 * divergence, rtol=1e-3)


def test_augmentation_mirrors_and_shifts_whole_images():
    seen = seen_by(training.Augmented(training.CrossEntropy(), shift=1))[1]
    used = set()
    for image, result in zip(IMAGES, seen, strict=True):
        padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], "edge")
        (choice,) = (
            (way, top, left)
            for way in (1, -1)
            for top, left in np.ndindex(3, 3)
            if np.allclose(padded[:, ::way][top : top + 4, left : left + 5], result)
        )
        used.add(choice)
    assert [len(set(part)) for part in zip(*used, strict=True)] == [2, 3, 3]


def test_weight_decay_shrinks_a_kernel_that_gets_no_gradient():
    model = toys.linear()[0]
    schedule = {"epochs": 20, "learning_rate": 0.01, "weight_decay": 1.0}
    training.train_classifier(model, 0 * IMAGES, LABELS, **schedule)
    np.testing.assert_allclose(model.get_weights()[0], WEIGHTS * np.exp(-20 * 0.005), rtol=0.01)


def test_the_training_attack_is_the_packages_bim(cnn, digits):
    found = make_examples(cnn, *digits, training.Adversarial(0.2, 3, random_start=False))
    assert np.mean(np.abs(found - attacks.bim(cnn, *digits, epsilon=0.2, steps=3)) > 1e-5) < 0.01


def two_cues():
    """One pixel is a clear cue. All the others are faint cues that a budget of 0.1 reverses."""
    labels = np.arange(256) % 2
    images = 0.5 + (labels - 0.5)[:, None, None, None] * np.full(toys.SHAPE, 0.1)
    images[:, 0, 0, 0] = 0.25 + labels / 2
    return images, labels


@pytest.mark.parametrize(
    ("objective", "robust"),
    [
        (None, False),
        (training.Adversarial(0.1, steps=3), True),
        (training.Adversarial(0.1, steps=1, step_size=0.125), True),
        (training.NoisyFGSM(0.1), True),
        (training.TRADES(0.1, steps=2), True),
        (training.IntervalBounds(0.1), True),
    ],
)
def test_robust_training_learns_the_robust_cue(objective, robust):
    model, (images, labels) = models.mlp(toys.SHAPE, 2, hidden=()), two_cues()
    schedule = {"epochs": 25, "batch_size": 32, "learning_rate": 0.05}
    history = training.train_classifier(
        model, images, labels, objective=objective, **schedule, check=lambda: 7
    )
    assert history.checks == [7] * 25
    assert (models.predict(model, images) == labels).all()
    fooled = attacks.succeeded(model, attacks.fgsm(model, images, labels, epsilon=0.1), labels)
    assert fooled.any() != robust


def test_distillation_inflates_the_logits_and_retraining_learns_the_old_examples():
    (images, labels), schedule = two_cues(), {"epochs": 25, "batch_size": 32, "learning_rate": 0.05}
    plain, distilled, retrained = (models.mlp(toys.SHAPE, 2, hidden=(16,)) for _ in range(3))
    training.train_classifier(plain, images, labels, **schedule)
    history = training.distil(distilled, images, labels, temperature=100, **schedule)
    assert len(history.losses) == 50
    leads = [np.ptp(models.logits(model, images), axis=1).mean() for model in (plain, distilled)]
    assert leads[1] > 3 * leads[0]
    training.retrain_with_examples(retrained, images, labels, epsilon=0.3, **schedule)
    old = attacks.fgsm(plain, images, labels, epsilon=0.3)
    assert attacks.succeeded(plain, old, labels).all()
    assert not attacks.succeeded(retrained, old, labels).any()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: training.Adversarial(8), "8/255"),
        (lambda: training.Adversarial(0.1, clean_weight=50), "clean_weight"),
        (lambda: training.LabelSmoothing(10), "smoothing"),
        (lambda: training.Mixup(0), "alpha"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
