"""Is the model fed as it was in training? If not, any figure for its robustness is meaningless."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

from advbook import models
from advbook.evaluation.intervals import rate
from advbook.evaluation.own.model import Adapted, Saved, Scaling
from advbook.models.vgg import DEVIATION, MEAN

_USUAL = (
    Scaling("0, 1"),
    Scaling("0, 255"),
    Scaling("-1, 1"),
    Scaling("0, 1", ", ".join(map(str, MEAN)), ", ".join(map(str, DEVIATION))),
    Scaling("0, 255", "103.939, 116.779, 123.68", colours="bgr"),
)


def near_chance(answers: np.ndarray, labels: np.ndarray, classes: int) -> bool:
    """Judge by the mean over classes, since one fixed answer scores well on unbalanced data."""
    present = np.unique(labels)
    mean = np.mean([np.mean(answers[labels == label] == label) for label in present])
    return mean < min(1 / classes + 0.1, 3 / classes) or len(set(answers)) == 1 < len(present)


def better_settings(
    saved: Saved, scaling: Scaling, pixels: np.ndarray, labels: np.ndarray, names: list[str]
) -> list[str]:
    """Try the usual scalings and the best order of classes, and describe any that do far better."""
    answers = models.predict(Adapted(saved, scaling, pixels), pixels)
    now, found = rate(answers == labels), {}
    if now.high == 1:
        return []
    for other in _USUAL[: 5 if pixels.shape[3] == 3 else 3]:
        changes = [f'{k}="{v}"' for k, v in vars(other).items() if v != getattr(scaling, k)]
        right = models.predict(Adapted(saved, other, pixels), pixels) == labels
        found[", ".join(changes)] = rate(right)
    if len(pixels) >= 5 * len(names):  # with fewer, some order would fit any answers
        counts = confusion_matrix(answers, labels, labels=range(len(names)))
        order = linear_sum_assignment(counts, maximize=True)[1]
        found[f'class_names="{", ".join(names[n] for n in order)}"'] = rate(
            order[answers] == labels
        )
    return [
        f"On {now.count} of the images, accuracy is {now}, but with {setting} it is {estimate}."
        for setting, estimate in sorted(found.items(), key=lambda item: -item[1].value)
        if estimate.low > now.value
    ][:2]
