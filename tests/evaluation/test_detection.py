import numpy as np

from advbook import attacks, evaluation, models, zoo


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
