"""Turn scores into verdicts."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from advbook.inputs import as_number
from advbook.victims.adapter import Classifier
from advbook.victims.defence import Detector


class Thresholded(ABC):
    """A detector that has only to say how it scores."""

    threshold: float | None = None

    @abstractmethod
    def score(self, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
        """Return one score per image; higher is more suspicious."""

    def infer_threshold(self, images: ArrayLike, *, false_positive_rate: float = 0.05) -> float:
        """Set and return the threshold that flags at most this share of these clean images."""
        self.threshold = threshold_for(self.score(images), false_positive_rate)
        return self.threshold

    def predict(self, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
        """Return True for each image whose score is strictly above the threshold."""
        return required(self.threshold) < self.score(images, batch_size=batch_size)


def threshold_for(clean_scores: np.ndarray, false_positive_rate: float) -> float:
    """Return the threshold that at most this share of the scores lie above."""
    if not 0 < as_number("false_positive_rate", false_positive_rate) < 1:
        raise ValueError("false_positive_rate must lie between 0 and 1: for 5%, pass 0.05.")
    if len(clean_scores) < (needed := math.ceil(1 / false_positive_rate)):
        raise ValueError(
            f"That rate needs at least {needed} clean images, not {len(clean_scores)}."
        )
    return float(np.quantile(clean_scores, 1 - false_positive_rate, method="higher"))


def excess_over_threshold(detector: Detector, images: np.ndarray) -> np.ndarray:
    """Return each image's score less the threshold. Above 0, it is flagged."""
    return scores_of(detector, images) - required(detector.threshold)


def scores_of(detector: Detector, images: np.ndarray) -> np.ndarray:
    """Return any detector's scores, after checking them."""
    scores = np.asarray(detector.score(images.copy()), float)
    if scores.shape[:1] != (len(images),) or scores.size != len(images):
        raise ValueError(
            f"The detector must give one score for each of {len(images)} images, not shape "
            f"{scores.shape}."
        )
    if np.isnan(scores).any():  # NaN is above no threshold, so it would pass as clean
        raise ValueError("Some of the detector's scores are NaN.")
    return scores.ravel()


def required(threshold: float | None) -> float:
    """Return the threshold, or explain how to get one."""
    if threshold is None:
        raise ValueError("The detector has no threshold. Call infer_threshold on clean images.")
    return threshold


def classifier_of(detector: Detector, model: Classifier | None) -> Classifier:
    """Return `model`, or else the classifier that the detector guards."""
    if model is None and not hasattr(detector, "classifier"):
        raise ValueError("The detector has no attribute `classifier`, so pass that as `model`.")
    return getattr(detector, "classifier", None) if model is None else model
