import keras
import numpy as np
import pytest

from advbook import attacks, models, training

SHAPE = (4, 4, 1)
LABELS = np.arange(128) % 2
# One grey for each class, and rows that the classifier below wrongly leans on.
IMAGES = np.full((128, *SHAPE), 0.35, np.float32) + 0.3 * LABELS[:, None, None, None].astype("f")
SCHEDULE = {"epochs": 15, "batch_size": 32, "learning_rate": 0.01}


def test_a_unet_starts_as_the_identity_and_refuses_odd_sides():
    np.testing.assert_array_equal(models.unet(SHAPE, width=4)(IMAGES), IMAGES)
    with pytest.raises(ValueError, match="multiples of 4"):
        models.unet((6, 8, 3))


def test_a_gaussian_denoiser_comes_near_the_mean_of_a_flat_image():
    denoiser = models.unet(SHAPE, width=4)
    training.train_gaussian_denoiser(denoiser, IMAGES, sigma=0.2, **SCHEDULE)
    noisy = IMAGES + np.random.default_rng(0).normal(0, 0.1, IMAGES.shape)
    assert np.std(denoiser(noisy) - IMAGES) < 0.05


def test_a_guided_denoiser_undoes_the_attack_and_leaves_its_guide_alone():
    stripes = np.repeat([4.0, -3.0, 4.0, -3.0], 4)
    classifier = keras.Sequential(
        [keras.Input(SHAPE), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    weights = [np.stack([0 * stripes, stripes], axis=1), np.array([0, -4.0])]
    classifier.set_weights(weights)
    attacked = attacks.fgsm(classifier, IMAGES, LABELS, epsilon=0.05)
    assert (models.predict(classifier, IMAGES) == LABELS).all()
    assert attacks.succeeded(classifier, attacked, LABELS).all()

    denoiser = models.unet(SHAPE, width=4)
    training.train_guided_denoiser(denoiser, classifier, IMAGES, epsilon=0.05, **SCHEDULE)
    assert not attacks.succeeded(classifier, denoiser(attacked), LABELS).any()
    np.testing.assert_array_equal(classifier.get_weights()[0], weights[0])
