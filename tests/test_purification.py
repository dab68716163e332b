import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from advbook import attacks, datasets, defenses, evaluation, models, zoo
from advbook.models.decoding import Decoder
from advbook.models.mixture import Mixture
from tests import toys

SMALL = toys.pixelcnn(toys.SHAPE, "float32")
LARGE = {channels: toys.pixelcnn((13, 14, channels), "float32") for channels in (1, 3)}


def obvious(pixelcnn, levels, reach):
    def likeliest(log_chances, place):
        near = np.abs(np.arange(256) - levels[:, *place, None]) <= reach
        return np.where(near, log_chances, -np.inf).argmax(axis=1)

    return toys.decode_slowly(pixelcnn, levels, likeliest)


@pytest.mark.parametrize(
    ("shape", "reach"),
    [((9, 10, 1), 32), ((7, 9, 3), 16), ((6, 1, 1), 255), ((1, 6, 3), 90), ((5, 8, 2), 60)],
)
def test_the_wavefront_equals_the_obvious_loop(shape, reach):
    pixelcnn = toys.pixelcnn(shape)
    levels = np.random.default_rng(0).integers(-40, 296, (8, *shape)).clip(0, 255)
    found = np.round(255 * defenses.purify(pixelcnn, levels, epsilon=reach / 255))
    np.testing.assert_array_equal(found, obvious(pixelcnn, levels, reach))
    assert len(np.unique(found - levels)) > 10  # not only the window's ends


def test_each_value_that_the_shipped_purifier_writes_is_the_best_given_those_before_it():
    path = zoo.loading.locate("fashion_mnist/pixelcnn", zoo.loading.WEIGHTS)
    exact = models.PixelCNN.from_file(path, dtype="float64")
    images = datasets.load("fashion_mnist", "sample", 2)[0]
    found = np.round(255 * defenses.purify(exact, images, epsilon=48 / 255)).astype(float)
    mixture = Mixture.read(exact(found / 255)[..., None, :], 1)
    chances = mixture.log_probability(tf.range(256, dtype=tf.float64)[:, None])
    near = np.abs(np.arange(256) - exact.levels(images)) <= 48
    np.testing.assert_array_equal(np.where(near, chances, -np.inf).argmax(axis=3), found[..., 0])


@given(arrays(np.uint8, (1, *toys.SHAPE), elements=st.sampled_from([0, 1, 7, 128, 250, 255])))
def test_values_stay_whole_and_in_their_window(levels):
    before = levels.copy()
    found = 255 * defenses.purify(SMALL, levels, epsilon=9 / 255)
    np.testing.assert_allclose(found, np.round(found).clip(0, 255), atol=1e-4)
    assert np.abs(np.round(found) - levels).max() <= 9
    np.testing.assert_array_equal(levels, before)


def test_the_batch_size_changes_nothing():
    pixelcnn, images = toys.pixelcnn(toys.SHAPE), toys.grey_images(29)
    parts, alone = (defenses.purify(pixelcnn, images, epsilon=0.2, batch_size=n) for n in (19, 1))
    assert parts.dtype == np.float32
    np.testing.assert_array_equal(parts, alone)


@given(st.integers(0, 999), st.sampled_from([1, 3]))
def test_what_was_purified_before_changes_nothing(seed, channels):
    rng, pixelcnn = np.random.default_rng(seed), LARGE[channels]
    decoder = Decoder(pixelcnn, 20)
    kept = rng.integers(0, 256, (5, *pixelcnn.image_shape))
    for _ in range(6):  # as in a search, which keeps some trials and drops the others
        trials, (top, left) = kept.copy(), rng.integers(0, 12, 2)
        trials[:, top : top + 2, left : left + 2] = rng.integers(0, 256, (5, 1, 1, channels))
        found = decoder.run(trials, 5, "")
        np.testing.assert_array_equal(found, Decoder(pixelcnn, 20).run(trials, 2, ""))
        accepted = rng.random(5) < 0.5
        kept[accepted] = trials[accepted]


def test_a_change_to_the_last_row_is_all_that_is_decoded_again():
    decoder, levels = Decoder(LARGE[1], 0), np.full((1, *LARGE[1].image_shape), 100)
    decoder.run(levels, 1, "")
    decoder.drafts.levels[:, 0] = 7  # a mark, which decoding this pixel again would remove
    levels[0, -1] = 200
    found = np.round(255 * decoder.run(levels, 1, ""))
    assert found[0, 0, 0] == 7 and (found[0, -1] == 200).all()


def test_a_pipeline_follows_weights_that_change():
    pixelcnn, images = toys.pixelcnn(toys.SHAPE, "float32"), toys.grey_images(4)
    pipeline = tf.function(defenses.Purified(keras.layers.Identity(), pixelcnn, epsilon=0.2))
    before = pipeline(images)
    pixelcnn.first.kernel.assign(-pixelcnn.first.kernel)
    assert not np.array_equal(pipeline(images), before)
    np.testing.assert_array_equal(pipeline(images), defenses.purify(pixelcnn, images, epsilon=0.2))


def test_no_budget_only_rounds_and_no_images_are_no_error():
    images = toys.grey_images(1)
    found = defenses.purify(SMALL, images, epsilon=0.9 / 255)
    np.testing.assert_array_equal(found, np.round(images * 255) / 255)
    assert defenses.purify(SMALL, images[:0], epsilon=0.1, threshold=3).shape == (0, *toys.SHAPE)


@pytest.mark.parametrize(
    ("images", "cause"),
    [(np.full((1, *toys.SHAPE), np.nan), "NaN"), (np.zeros((1, 5, 4, 3)), r"not \(5, 4, 3\)")],
)
def test_a_pipeline_hands_the_compiled_loops_no_unchecked_image(images, cause):
    with pytest.raises(Exception, match=cause):
        defenses.Purified(keras.layers.Identity(), SMALL, epsilon=0.1)(images)


def test_a_budget_in_levels_is_refused():
    with pytest.raises(ValueError, match="16/255"):
        defenses.purify(SMALL, toys.grey_images(1), epsilon=16)


def test_the_adaptive_variant_leaves_the_likely_images_alone():
    images = toys.grey_images(16)
    bits = SMALL.bits_per_dim(images)
    likely = bits < np.median(bits)
    found = defenses.purify(SMALL, images, epsilon=9 / 255, threshold=np.median(bits))
    np.testing.assert_array_equal(found[likely], images[likely])
    expected = defenses.purify(SMALL, images[~likely], epsilon=9 / 255)
    np.testing.assert_array_equal(found[~likely], expected)


def test_a_pipeline_is_exact_going_forward_and_follows_its_stand_in_going_backward():
    (classifier, weights, _), images = toys.linear(), toys.grey_images(16)
    bits = SMALL.bits_per_dim(images)
    settings = {"epsilon": 9 / 255, "threshold": np.median(bits)}
    expected = classifier(defenses.purify(SMALL, images, **settings))
    triple = keras.Sequential([keras.Input(toys.SHAPE), keras.layers.Rescaling(3.0)])
    for stand_in, slopes in ((None, np.ones(16)), (triple, np.where(bits < np.median(bits), 1, 3))):
        pipeline, pixels = (
            defenses.Purified(classifier, SMALL, stand_in=stand_in, **settings),
            tf.constant(images),
        )
        with tf.GradientTape() as tape:
            tape.watch(pixels)
            logits = pipeline(pixels)
            first = logits[:, 0]
        np.testing.assert_allclose(logits, expected, atol=1e-5)
        gradient = np.reshape(tape.gradient(first, pixels), (16, -1))
        np.testing.assert_allclose(gradient, slopes[:, None] * weights[:, 0], rtol=1e-5)


def test_the_audit_gets_through_a_purifier():
    classifier, images = toys.linear()[0], toys.grey_images(8)
    pipeline = defenses.Purified(classifier, SMALL, epsilon=9 / 255)
    labels = models.predict(pipeline, images)
    short = {"steps": 5, "queries": 2, "source": toys.linear(seed=5)[0]}
    report = evaluation.audit(pipeline, images, labels, epsilon=0.25, **short)
    assert not report.standing["APGD-CE"].any() and report.conclusive
    assert attacks.succeeded(pipeline, report.adversarial_images, labels).all()


def wrapped(pipeline):
    return keras.Sequential([keras.Input(toys.SHAPE), pipeline, keras.layers.Softmax()])


@pytest.mark.parametrize(
    ("wrap", "bypassed"),
    [
        pytest.param(lambda pipeline: pipeline, True, marks=pytest.mark.slow),
        (wrapped, True),
        pytest.param(lambda pipeline: lambda x: pipeline(x).numpy(), True, marks=pytest.mark.slow),
        (tf.function, False),
        pytest.param(lambda pipeline: lambda x: pipeline(1 - x), False, marks=pytest.mark.slow),
    ],
)
def test_a_threshold_is_bypassed_in_any_wrapper_or_else_the_audit_is_inconclusive(wrap, bypassed):
    images = toys.grey_images(8)
    threshold = np.median(SMALL.bits_per_dim(images))
    model = wrap(defenses.Purified(toys.linear()[0], SMALL, epsilon=9 / 255, threshold=threshold))
    short = {"steps": 3, "queries": 2, "rounds": 2, "source": toys.linear(seed=5)[0]}
    report = evaluation.audit(model, images, models.predict(model, images), epsilon=0.02, **short)
    assert ("bypass" in report.added) == bypassed
    assert any("go around" in warning for warning in report.warnings) != bypassed
    assert bypassed or not report.conclusive


def test_an_attack_that_stays_likely_passes_a_threshold_that_pgd_trips():
    pixelcnn, resnet = zoo.load("fashion_mnist/pixelcnn"), zoo.load("fashion_mnist/resnet")
    images, labels = datasets.load("fashion_mnist", "sample", 8)
    known = {"pixelcnn": pixelcnn, "threshold": 4.0}
    aware = attacks.stay_likely(resnet, images, labels, epsilon=0.1, **known)
    assert attacks.distance(aware, images).max() <= 0.1 + 1e-6
    assert (
        attacks.succeeded(resnet, aware, labels) & (pixelcnn.bits_per_dim(aware) < 4)
    ).sum() >= 4
    assert (pixelcnn.bits_per_dim(attacks.pgd(resnet, images, labels, epsilon=0.1)) > 4).all()
