"""Feature squeezing as a detector: suspect an image whose prediction changes when squeezed."""

import numpy as np
from keras import ops
from numpy.typing import ArrayLike
from scipy.special import softmax

from advbook import models
from advbook.batching import batches, fitting_batch
from advbook.defenses import median_filter, reduce_bits
from advbook.detectors.threshold import required, threshold_for
from advbook.inputs import as_count, as_images


class SqueezingDetector:
    """Compares a classifier's probabilities with those after each squeezer, taken alone."""

    def __init__(self, classifier: models.Classifier, *, bits: int = 1) -> None:
        self.classifier, self.bits = classifier, as_count("bits", bits)
        self.threshold: float | None = None

    def score(self, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
        """Return the larger of the two L1 distances, from 0 to 2. Higher is more suspicious."""
        pixels = as_images(images)
        view, scores = models.Logits(self.classifier, pixels.shape[1:]), np.zeros(len(pixels))
        for rows in batches(len(pixels), fitting_batch(pixels, batch_size), "Scoring"):
            batch = ops.convert_to_tensor(pixels[rows])
            versions = batch, reduce_bits(batch, self.bits), median_filter(batch)
            logits = np.array([ops.convert_to_numpy(view(version)) for version in versions], float)
            chances = softmax(models.checked(logits), axis=2)
            scores[rows] = np.abs(chances[1:] - chances[0]).sum(axis=2).max(axis=0)
        return scores

    def infer_threshold(self, images: ArrayLike, *, false_positive_rate: float = 0.05) -> float:
        """Set and return the threshold that flags at most this share of these clean images."""
        self.threshold = threshold_for(self.score(images), false_positive_rate)
        return self.threshold

    def predict(self, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
        """Return True for each image whose score is strictly above the threshold."""
        return required(self.threshold) < self.score(images, batch_size=batch_size)
