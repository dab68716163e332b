import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from advbook.evaluation import auc, rate


def test_no_successes_have_a_closed_form():
    estimate = rate(np.zeros(100, bool))
    assert (estimate.value, estimate.low) == (0, 0)
    assert estimate.high == pytest.approx(1 - 0.025 ** (1 / 100))
    assert str(estimate) == "0.0% [0.0%, 3.6%]"


@given(st.integers(1, 30), st.floats(0.001, 0.999))
def test_the_interval_covers_the_truth_at_least_95_times_in_100(count, truth):
    estimates = [rate(np.arange(count) < hits) for hits in range(count + 1)]
    covered = [e.low <= truth <= e.high for e in estimates]
    assert stats.binom.pmf(np.arange(count + 1), count, truth)[covered].sum() >= 0.95


def test_no_images_give_no_number():
    assert str(rate([])) == str(auc([1, 2], [])) == "no images"


def test_scores_are_not_taken_for_outcomes():
    with pytest.raises(ValueError, match="True or False"):
        rate([0.2, 0.9])


def test_auc_matches_scikit_learn_with_ties_and_the_textbook_standard_error():
    clean, attacked = np.random.default_rng(0).normal(size=(2, 300)).round(1)
    estimate = auc(clean, attacked + 0.1)
    assert estimate.value == pytest.approx(
        roc_auc_score(np.repeat([0, 1], 300), [*clean, *(attacked + 0.1)])
    )
    standard_error = np.sqrt(601 / (12 * 300 * 300))  # of two groups that barely differ
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * standard_error, rel=0.15)
