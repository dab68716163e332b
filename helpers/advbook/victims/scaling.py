"""Stop a model that was trained on another scale of pixels, before it is judged or trained."""

import numpy as np
from scipy import stats

from advbook.victims.outputs import Logits

_USUAL = {"0 to 255": (255.0, 0.0), "-1 to 1": (2.0, -1.0)}
_SAMPLE, _FEW = 128, 16


def require_unit_range(
    view: Logits,
    images: np.ndarray,
    labels: np.ndarray,
    batch_size: int | None = None,
    *,
    trained: bool = True,
) -> None:
    """Raise if the model is far more accurate on one of the other usual ranges than on [0, 1].

    One that may not be `trained` is tried on 0 to 255 only, since a shift can suit it by luck.
    """
    rows = np.random.default_rng(0).permutation(len(images))[:_SAMPLE]
    images, labels = images[rows], labels[rows]
    right = view.predict(images, batch_size) == labels
    if not len(rows) or _by_class(right, labels) > 0.8:
        return
    for name, (scale, offset) in _USUAL.items():
        if offset and not trained:
            continue
        try:
            few = view.predict(images[:_FEW] * scale + offset, batch_size) == labels[:_FEW]
            if np.sum(right[:_FEW] & ~few) > 2 * np.sum(few & ~right[:_FEW]) + 3:
                continue  # it is far worse
            other = view.predict(images * scale + offset, batch_size) == labels
        except Exception:  # it refuses such pixels, so they are not what it wants
            continue
        gained, lost = np.sum(other & ~right), np.sum(right & ~other)
        beyond_luck = stats.binom.cdf(lost, gained + lost, 0.5) < 1e-3
        if beyond_luck and _by_class(other, labels) > max(_by_class(right, labels) + 0.2, 0.6):
            raise ValueError(
                f"The model seems to take pixels from {name}: it gets {other.sum()} of {len(rows)} "
                f"such images right, and only {right.sum()} in [0, 1]. Put the scaling inside it, "
                f"as in keras.Sequential([keras.layers.Rescaling({scale:g}, {offset:g}), model])."
            )


def _by_class(right: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean accuracy over classes, since one fixed answer scores well on uneven data."""
    return float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))
