"""Each projection, against a slow solver."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from advbook.attacks.norms import NORMS

SHAPE = (2, 2, 3, 2)


def case(seed):
    rng = np.random.default_rng(seed)
    originals = rng.choice(np.float32([0, 0.2, 0.6, 1]), SHAPE)
    return originals, (originals + rng.normal(0, 0.7, SHAPE)).astype(np.float32)


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0.01, 6))
def test_the_l1_projection_is_the_nearest_point_of_ball_and_box(seed, epsilon):
    originals, images = case(seed)
    found = NORMS["l1"].project(images, originals, epsilon)
    start, wanted = originals[0].ravel().astype(float), (images - originals)[0].ravel()
    solved = optimize.minimize(
        lambda sizes: np.square(sizes - np.abs(wanted)).sum(),
        0 * start,
        bounds=[(0, room) for room in np.where(wanted > 0, 1 - start, start)],
        constraints={"type": "ineq", "fun": lambda sizes: epsilon - sizes.sum()},
        tol=1e-10,
    )
    np.testing.assert_allclose(found[0].ravel(), start + np.sign(wanted) * solved.x, atol=5e-3)


@given(st.integers(0, 999), st.integers(0, 7))
def test_the_l0_projection_keeps_the_best_pixels(seed, pixels):
    originals, images = case(seed)
    start, aim = originals[0].reshape(6, 2), images[0].reshape(6, 2)
    best = min(
        np.square(np.where(np.isin(range(6), kept)[:, None], aim.clip(0, 1), start) - aim).sum()
        for kept in combinations(range(6), min(pixels, 6))
    )
    found = NORMS["l0"].project(images, originals, pixels)
    assert np.square(found - images)[0].sum() == pytest.approx(best, rel=1e-5)


def test_ties_neither_waste_nor_overspend_an_l0_budget():
    black = np.zeros(SHAPE, np.float32)
    assert NORMS["l0"].size(NORMS["l0"].project(black + 1, black, 4)).tolist() == [4, 4]


@pytest.mark.parametrize("norm", NORMS)
@given(st.integers(0, 999), st.floats(0, 3))
def test_projecting_and_rounding_stay_in_the_budget(norm, seed, epsilon):
    (originals, images), ball = case(seed), NORMS[norm]
    found = ball.project(images, originals, epsilon)
    rounded = ball.to_8_bits(found, originals, epsilon)
    for result in (found, rounded):
        assert result.dtype == np.float32 and 0 <= result.min() <= result.max() <= 1
        assert ball.size(result - originals).max() <= epsilon + 1e-5
    np.testing.assert_array_equal(rounded, np.round(255 * rounded) / np.float32(255))
    assert np.abs(rounded - found).max() <= 0.05 * epsilon + 3 / 255
