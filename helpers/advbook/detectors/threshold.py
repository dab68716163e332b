"""Turn scores into verdicts."""

import math

import numpy as np

from advbook.inputs import as_number


def threshold_for(clean_scores: np.ndarray, false_positive_rate: float) -> float:
    """Return the threshold that at most this share of the scores lie above."""
    if not 0 < as_number("false_positive_rate", false_positive_rate) < 1:
        raise ValueError("false_positive_rate must lie between 0 and 1: for 5%, pass 0.05.")
    if len(clean_scores) < (needed := math.ceil(1 / false_positive_rate)):
        raise ValueError(
            f"That rate needs at least {needed} clean images, not {len(clean_scores)}."
        )
    return float(np.quantile(clean_scores, 1 - false_positive_rate, method="higher"))


def required(threshold: float | None) -> float:
    """Return the threshold, or explain how to get one."""
    if threshold is None:
        raise ValueError("The detector has no threshold. Call infer_threshold on clean images.")
    return threshold
