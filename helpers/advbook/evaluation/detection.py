"""Judge a classifier and its detector together, image by image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from advbook.detectors import AdversarialVAE
from advbook.inputs import as_labels


@dataclass(frozen=True)
class Outcomes:
    """What happened to each image."""

    score: np.ndarray
    flagged: np.ndarray  # the score is above the threshold
    wrong: np.ndarray  # the classifier's answer is not the label
    wrong_after_correction: np.ndarray

    @property
    def evaded(self) -> np.ndarray:
        """Both misclassified and undetected."""
        return self.wrong & ~self.flagged


def judge(
    detector: AdversarialVAE, images: ArrayLike, labels: ArrayLike, *, seed: int = 0
) -> Outcomes:
    """Classify and score the images, against their true labels."""
    threshold = detector.require_threshold()
    scores, own, reconstructed = detector.inspect(images, seed=seed)
    truth = as_labels(labels, len(scores), detector.logits.classes)
    flagged = scores > threshold
    return Outcomes(scores, flagged, own != truth, np.where(flagged, reconstructed, own) != truth)


def strongest(
    detector: AdversarialVAE, attempts: Sequence[ArrayLike], labels: ArrayLike, *, seed: int = 1
) -> np.ndarray:
    """From several attempts on each image, return the misclassified one with the lowest score.

    This is the attacker's choice, so `seed` should not be the one that the result is judged
    with: an attacker who sees the defender's noise gets several tries at it.
    """
    candidates = np.stack([detector.as_images(attempt) for attempt in attempts])
    outcomes = [judge(detector, candidate, labels, seed=seed) for candidate in candidates]
    choice = np.argmin([np.where(o.wrong, o.score, np.inf) for o in outcomes], axis=0)
    return candidates[choice, np.arange(len(choice))]
