import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from advbook.inputs import as_count, as_epsilon, as_images, as_labels


@given(arrays(np.uint8, (2, 5, 4, 1)).filter(lambda levels: levels.max() != 1))
def test_every_form_of_the_same_images_gives_the_same_array(levels):
    expected = (levels / 255).astype(np.float32)
    forms = [
        levels,
        levels / 255,
        levels[..., 0],
        levels.tolist(),
        list(expected),
        tf.constant(expected),
    ]
    for form in forms:
        result = as_images(form)
        assert result.dtype == np.float32
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("shape", "expected"), [((5, 4), 1), ((5, 4, 1), 1), ((5, 4, 3), 3)])
def test_a_single_image_is_a_batch_of_one(shape, expected):
    assert as_images(np.zeros(shape)).shape == (1, 5, 4, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0.0, 255.0], "divide by 255"),
        ([-0.42, 2.82], "normalised"),
        ([0.0, np.nan], "NaN"),
        ([0.0, np.inf], "infinity"),
        ([0.0, 1.001], "just outside"),
        ([0, 65535], "0 to 255"),
        ([0, 1], "white or 1/255"),
        (["a", "b"], "numbers"),
    ],
)
def test_bad_pixels_are_named_and_never_clipped(values, message):
    with pytest.raises(ValueError, match=message):
        as_images(np.reshape(values, (1, 1, 2, 1)))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12))
def test_every_form_of_the_same_labels_gives_the_same_vector(labels):
    vector = np.array(labels)
    for form in (
        labels,
        np.eye(10)[vector],
        vector[:, None],
        vector.astype(np.uint8),
        vector * 1.0,
    ):
        result = as_labels(form, len(labels), 10)
        assert result.dtype == np.int64
        assert result.tolist() == labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "Label 3"),
        ([0, -1], "Label -1"),
        ([0, 0.5], "Label 0.5"),
        ([0], "2 images"),
        ([[0.2, 0.3, 0.5]] * 2, "one-hot"),
        ([[0, 1]] * 2, "3 classes"),
        (["cat", "dog"], "class numbers"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        as_labels(labels, 2, 3)


def test_an_epsilon_of_8_is_refused_under_linf_only():
    with pytest.raises(ValueError, match="8/255"):
        as_epsilon(8, "linf")
    assert as_epsilon(8, "l2") == 8.0


@pytest.mark.parametrize("epsilon", [-0.1, float("nan"), float("inf"), "0.1", None, True])
def test_epsilon_must_be_a_number(epsilon):
    with pytest.raises(ValueError, match="epsilon"):
        as_epsilon(epsilon, "l2")


@pytest.mark.parametrize("steps", [0, -1, 2.5, "3", True])
def test_counts_must_be_whole_and_positive(steps):
    with pytest.raises(ValueError, match="steps"):
        as_count("steps", steps)
