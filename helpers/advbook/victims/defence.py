"""How a defence tells the judge what it knows about itself, from inside any wrapper."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from advbook.victims.adapter import Classifier
from advbook.victims.outputs import Logits


class Detector(Protocol):
    """Flags the images whose score is above its threshold."""

    @property
    def threshold(self) -> float | None: ...

    def score(self, images: Any) -> Any: ...


class Bypass(NamedTuple):
    """An image that this detector lets through goes straight to this classifier."""

    classifier: Classifier
    detector: Detector


class Defence(Protocol):
    """A classifier that calls `announce` whenever it is called."""

    def stand_ins(self) -> dict[str, Classifier]:
        """Return models that give the same answers with other gradients, by name."""

    def bypass(self) -> Bypass | None:
        """Return the way around the defence, if it has one."""


_listeners: list[list[tuple[Defence, np.ndarray]]] = []


def announce(defence: Defence, images: Any) -> None:
    """Say that a defence is being run on these images."""
    if _listeners and hasattr(images, "numpy"):  # in a trace there are no images yet
        _listeners[-1].append((defence, images.numpy()))


def defences_in(view: Logits, images: np.ndarray) -> dict[Defence, bool]:
    """Return the defences that a model runs, and if each gets its images and gives its answers."""
    _listeners.append([])
    try:
        decisions = view.predict(images, len(images))
    finally:
        heard = _listeners.pop()
    return {
        defence: given.shape[1:] == images.shape[1:]
        and np.allclose(given[: len(images)], images, atol=1e-6)
        and np.array_equal(Logits(defence, images.shape[1:]).predict(images), decisions)
        for defence, given in heard
    }
