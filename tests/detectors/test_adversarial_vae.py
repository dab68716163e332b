import keras
import numpy as np
import pytest
from scipy import special, stats

from advbook import models
from advbook.detectors import AdversarialVAE
from advbook.detectors.adversarial_vae import PIXEL_SIGMA
from tests import toys

SHAPE = (9, 6, 3)
CLASSIFIER, _, _ = toys.linear(shape=SHAPE)
IMAGES = toys.grey_images(40, SHAPE)


def small(classifier=CLASSIFIER, **settings):
    return AdversarialVAE(classifier, **{"latent_dim": 4, "width": 0.1} | settings)


def probabilities(images):
    return special.softmax(models.logits(CLASSIFIER, images).astype(float), axis=1)


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_the_score_is_the_kl_divergence_with_the_original_first(temperature):
    detector = small(samples=1, temperature=temperature)
    sharpened = probabilities(IMAGES) ** (1 / temperature)
    expected = stats.entropy(sharpened, probabilities(detector.reconstruct(IMAGES)), axis=1)
    np.testing.assert_allclose(detector.score(IMAGES), expected, rtol=1e-3, atol=1e-5)


def test_several_draws_are_averaged_per_image():
    detector = small()
    noise = np.random.default_rng(0).normal(size=(40, 3, 4)).astype(np.float32) * 50
    mean, log_variance = map(np.array, detector.vae.encoder(IMAGES))
    codes = [mean + np.sqrt(np.exp(log_variance)) * noise[:, draw] for draw in range(3)]
    after = [probabilities(detector.vae.decoder(code)) for code in codes]
    expected = np.mean([stats.entropy(probabilities(IMAGES), q, axis=1) for q in after], axis=0)
    found = detector.divergence(CLASSIFIER(IMAGES), detector.reconstruction_logits(IMAGES, noise))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_the_other_loss_terms_are_the_gaussian_likelihood_and_the_latent_divergence():
    detector, noise = small(), np.zeros((40, 1, 4), np.float32)
    _, pixels, latent = detector.loss_terms(IMAGES, CLASSIFIER(IMAGES), noise)
    reconstructions, mean, log_variance = map(np.array, detector.vae(IMAGES, noise))
    density = stats.norm(reconstructions, PIXEL_SIGMA).logpdf
    np.testing.assert_allclose(
        pixels, (density(reconstructions) - density(IMAGES)).sum((1, 2, 3)), rtol=1e-4
    )
    posteriors = map(stats.norm, mean[0], np.exp(log_variance[0] / 2))
    expected = sum(-q.entropy() - q.expect(stats.norm.logpdf) for q in posteriors)
    assert float(latent[0]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")  # beta alone spares the decoder
@pytest.mark.parametrize(("weight", "term"), [("w_model", 0), ("w_recon", 1), ("beta", 2)])
def test_each_weight_lowers_its_own_term_and_spares_the_classifier(weight, term):
    detector, before = small(threshold=1), CLASSIFIER.get_weights()
    images = np.repeat(toys.grey_images(2, SHAPE), 32, axis=0)

    def measure():
        noise = np.zeros((64, 1, 4), np.float32)
        return np.mean(detector.loss_terms(images, CLASSIFIER(images), noise)[term])

    start = measure()
    detector.fit(
        images, **{"w_model": 0} | {weight: 1}, epochs=20, batch_size=8, learning_rate=0.005
    )
    assert measure() < start * 0.7
    assert detector.threshold is None
    assert CLASSIFIER.trainable
    np.testing.assert_equal(CLASSIFIER.get_weights(), before)


def test_a_softmax_classifier_gives_the_same_scores():
    model = keras.Sequential([keras.Input(SHAPE), CLASSIFIER, keras.layers.Softmax()])
    np.testing.assert_allclose(small(model).score(IMAGES), small().score(IMAGES), atol=1e-5)


def test_a_score_depends_on_the_seed_and_not_on_the_other_images():
    detector = small()
    scores = detector.score(IMAGES)
    np.testing.assert_allclose(detector.score(IMAGES[::-1], batch_size=7)[::-1], scores, atol=1e-5)
    assert np.abs(detector.score(IMAGES, seed=1) - scores).max() > 1e-3
    assert detector.score(IMAGES[:0]).shape == (0,)


def test_the_threshold_holds_on_images_that_did_not_set_it():
    detector = small()
    calibration, fresh = (toys.grey_images(2000, SHAPE, seed) for seed in (2, 3))
    detector.infer_threshold(calibration, false_positive_rate=0.1)
    assert 0.099 <= detector.predict(calibration).mean() <= 0.1
    assert detector.predict(fresh).mean() == pytest.approx(0.1, abs=0.03)


def test_only_images_strictly_above_the_threshold_are_flagged_and_corrected():
    detector = small(samples=1)
    scores = detector.score(IMAGES)
    detector.threshold = float(np.sort(scores)[20])
    flagged = detector.predict(IMAGES)
    assert flagged.sum() == 19
    own, after = (models.predict(CLASSIFIER, x) for x in (IMAGES, detector.reconstruct(IMAGES)))
    assert (own != after)[flagged].any()
    np.testing.assert_array_equal(detector.correct(IMAGES), np.where(flagged, after, own))


def test_a_saved_detector_comes_back_whole_and_only_for_its_classifier(tmp_path):
    detector = small(samples=3, temperature=0.5, threshold=0.25, seed=5)
    detector.save(tmp_path / "new folder" / "detector")
    loaded = AdversarialVAE.load(tmp_path / "new folder" / "detector", CLASSIFIER)
    assert (loaded.samples, loaded.temperature, loaded.threshold) == (3, 0.5, 0.25)
    np.testing.assert_array_equal(loaded.score(IMAGES), detector.score(IMAGES))
    with pytest.raises(ValueError, match="classifier with other weights"):
        AdversarialVAE.load(
            tmp_path / "new folder" / "detector", toys.linear(shape=SHAPE, seed=1)[0]
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.predict(IMAGES), "infer_threshold"),
        (lambda d: d.score(IMAGES[:, :8]), r"shape \(9, 6, 3\)"),
        (lambda d: d.score(IMAGES * 255), "divide by 255"),
        (lambda d: d.infer_threshold(IMAGES, false_positive_rate=5), "pass 0.05"),
        (lambda d: d.infer_threshold(IMAGES[:5]), "at least 20"),
        (lambda d: d.fit(IMAGES, w_model=0), "nothing to learn"),
        (lambda d: d.fit(IMAGES[:0]), "no images"),
        (lambda d: small(temperature=0), "temperature"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(small())


def test_a_refused_fit_keeps_the_threshold():
    detector = small(threshold=1)
    with pytest.raises(ValueError, match="epochs"):
        detector.fit(IMAGES, epochs=0)
    assert detector.threshold == 1


def test_a_nan_score_does_not_pass_as_clean():
    detector = small(threshold=1)
    detector.vae.set_weights([w * np.nan for w in detector.vae.get_weights()])
    with pytest.raises(FloatingPointError):
        detector.predict(IMAGES)
