"""What every white-box attack does first and last."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from advbook.inputs import as_images, as_labels
from advbook.victims.adapter import Classifier
from advbook.victims.victim import Victim, as_victim


def prepare(
    model: Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    targeted: bool,
    batch_size: int | None,
) -> tuple[Victim, np.ndarray, np.ndarray]:
    """Check what the attack is given. Without labels, the predictions stand in."""
    pixels = as_images(images)
    victim = as_victim(model, pixels, batch_size)
    victim.view.form.logits(np.zeros((0, victim.view.width)))  # refuses bare class numbers
    if labels is None:
        require_untargeted(targeted)
        labels = victim.predict(pixels, batch_size)
    return victim.unsaturated, pixels, as_labels(labels, len(pixels), victim.classes)


def as_starts(starts: ArrayLike | None, pixels: np.ndarray) -> np.ndarray | None:
    """Check that there is one start for each image, if there are any."""
    given = None if starts is None else as_images(starts)
    if given is not None and given.shape != pixels.shape:
        raise ValueError(f"images have shape {pixels.shape}, but starts have {given.shape}.")
    return given


def require_untargeted(targeted: bool) -> None:
    if targeted:
        raise ValueError("A targeted attack needs labels: the classes to reach.")


@contextmanager
def without_gradient_warning() -> Iterator[None]:
    """Silence `warn_of_zero_gradient`, for a caller that weighs the gradient itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The gradient was zero")
        yield


def warn_of_zero_gradient(stuck: np.ndarray) -> None:
    """Warn about the images that an attack failed on without ever seeing a gradient."""
    if stuck.any():
        warnings.warn(
            f"The gradient was zero or NaN throughout for {stuck.sum()} of {len(stuck)} images, so "
            "the attack could not move them. That is no evidence of robustness: try attacks.BPDA, "
            "or evaluation.audit.",
            RuntimeWarning,
            stacklevel=3,
        )
