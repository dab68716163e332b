import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from advbook import defenses, models, training
from advbook.models.decoding import Wavefronts
from advbook.models.mixture import Mixture, parameter_count
from tests import toys


@pytest.mark.parametrize("channels", [1, 3])
def test_no_distribution_depends_on_its_own_value_or_a_later_one(channels):
    shape = (5, 6, channels)
    pixelcnn = toys.pixelcnn(shape)
    image = tf.constant(toys.grey_images(1, shape), tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(image)
        mixture, described = Mixture.read(pixelcnn(image), channels), []
        for level in tf.unstack(255 * image, axis=-1):
            parts = mixture.logits, mixture.means[0] + mixture.shifts[0], mixture.steepness[0]
            described.append(tf.concat(parts, axis=-1))
            mixture = mixture.given(level)
        described = tf.stack(described, axis=3)
    size = np.prod(shape)
    sees = np.reshape(tape.jacobian(described, image), (size, -1, size)).any(axis=1)
    assert not np.triu(sees).any()
    # It does look: at the value before it in its row, at the one above, and up to the right.
    sees = sees.reshape(*shape, *shape)
    assert sees[2, 2, 0, 2, 1, -1] and sees[2, 2, 0, 1, 2, 0] and sees[2, 2, 0, 1, 5, 0]
    assert all(sees[2, 2, later, 2, 2, later - 1] for later in range(1, channels))


def test_the_probabilities_of_all_images_sum_to_one():
    everything = np.array(list(itertools.product(range(256), repeat=2)), np.uint8)
    bits = toys.pixelcnn((1, 2, 1)).bits_per_dim(everything.reshape(-1, 1, 2, 1), batch_size=8192)
    assert np.sum(2 ** (-2 * bits)) == pytest.approx(1, abs=1e-9)


@given(st.integers(0, 999), st.lists(st.sampled_from([0, 1, 90, 254, 255]), min_size=3, max_size=3))
def test_a_colour_pixels_probability_matches_scipys_logistic(seed, levels):
    outputs = np.random.default_rng(seed).normal(size=4 * parameter_count(3))
    mixture = Mixture.read(tf.constant(outputs), 3)
    means, scales = np.array(mixture.means), 1 / np.array(mixture.steepness)
    (red_green, red_blue, green_blue), errors = np.array(mixture.couplings), levels - means.T
    means[1] += red_green * errors[:, 0]
    means[2] += red_blue * errors[:, 0] + green_blue * errors[:, 1]
    edges = np.r_[-np.inf, np.arange(255) + 0.5, np.inf]
    low, high = edges[levels][:, None], edges[1:][levels][:, None]
    curves = stats.logistic(means, scales)
    bins = np.where(
        low > means, curves.sf(low) - curves.sf(high), curves.cdf(high) - curves.cdf(low)
    )
    weights = np.exp(mixture.logits) / np.exp(mixture.logits).sum()
    found = mixture.log_probability(tf.constant(levels, tf.float64))
    assert float(found) == pytest.approx(np.log(weights @ bins.prod(axis=0)), rel=1e-7)


@pytest.mark.parametrize(("mean", "centre", "expected"), [(250, 20, 28), (5, 200, 192), (9, 12, 9)])
def test_a_window_far_out_in_a_tail_still_moves_towards_the_mean(mean, centre, expected):
    pixelcnn, image = models.PixelCNN((1, 1, 1), blocks=1, components=1), np.uint8([[[[centre]]]])
    for scale in (0.1, 3.0):  # the first underflows in float32, and the second rounds to 1
        pixelcnn.last.bias.assign([0, (mean - 127.5) / 32, np.log(scale) - 1])
        mixture = Mixture.read(pixelcnn(image / 255), 1)
        assert mixture.likeliest(tf.fill((1, 1, 1), float(centre)), 8).numpy() == expected
        assert np.round(255 * defenses.purify(pixelcnn, image, epsilon=8 / 255)) == expected


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 3))
def test_every_pixel_has_a_slot_of_its_own_after_all_that_it_sees(height, width, radius):
    plan = Wavefronts(height, width, radius)
    slots = plan.times * plan.lanes + plan.rows % plan.lanes
    assert len(np.unique(slots)) == height * width
    for row, column in np.ndindex(height, width):
        assert (plan.times[:row, : column + radius + 1] < plan.times[row, column]).all()


@pytest.mark.parametrize("shape", [(5, 9, 1), (4, 6, 3)])
def test_a_sample_is_the_inverse_of_each_conditional_distribution(shape):
    pixelcnn, shares = toys.pixelcnn(shape), np.random.default_rng(4).random((1, *shape))

    def draw(log_chances, place):
        return (np.cumsum(np.exp(log_chances), axis=1) < shares[:, *place, None]).sum(axis=1)

    expected = toys.decode_slowly(pixelcnn, np.zeros((1, *shape)), draw)
    np.testing.assert_array_equal(np.round(255 * pixelcnn.sample(1, seed=4)), expected)


def test_a_p_value_is_a_rank_among_the_reference():
    pixelcnn, images = toys.pixelcnn(toys.SHAPE), toys.grey_images(30)
    with pytest.raises(ValueError, match="reference"):
        pixelcnn.p_values(images)
    bits = pixelcnn.bits_per_dim(images)
    pixelcnn.reference = bits[:20]  # so the first 20 images tie with one of them
    expected = [(1 + np.sum(bits[:20] >= own)) / 21 for own in bits]
    np.testing.assert_allclose(pixelcnn.p_values(images), expected)


def test_training_on_a_readers_own_size_nears_the_true_entropy(tmp_path):
    rng = np.random.default_rng(0)
    walks = np.round(128 + np.cumsum(rng.logistic(0, 4, (1200, 3, 7, 1)), axis=2)).astype(np.uint8)
    pixelcnn = models.PixelCNN((3, 7, 1), width=16, blocks=1, components=2)
    training.train_pixelcnn(pixelcnn, walks[:1000], epochs=12, learning_rate=1e-2)
    entropy = stats.logistic(0, 4).entropy() / np.log(2)
    assert entropy - 0.05 < pixelcnn.bits_per_dim(walks[1000:]).mean() < entropy + 0.15
    assert pixelcnn.p_values(walks[1000:]).mean() == pytest.approx(0.5, abs=0.08)

    pixelcnn.to_file(tmp_path / "walks.safetensors")
    again = models.PixelCNN.from_file(tmp_path / "walks.safetensors")
    np.testing.assert_array_equal(again.p_values(walks[:9]), pixelcnn.p_values(walks[:9]))


def test_an_image_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"\(4, 5, 3\), not \(5, 4, 3\)"):
        toys.pixelcnn(toys.SHAPE).bits_per_dim(np.zeros((2, 5, 4, 3)))
