"""The five attacks of the PixelDefend paper. Budgets here are in levels, from 0 to 255."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

from advbook import attacks
from advbook.experiments.audited import remembered, shipped
from advbook.models.mixture import TOP

ATTACKS = ("random", "FGSM", "BIM", "DeepFool", "C&W")
Examples = dict[tuple[str, int], np.ndarray]  # by attack and budget
_SEARCHES: dict[str, Callable[..., Any]] = {
    "DeepFool": partial(attacks.deepfool, norm="linf"),
    "C&W": partial(attacks.carlini_wagner, norm="linf", search_steps=3, steps=30),
}


def paper_attacks(
    model: keras.Model,
    images: np.ndarray,
    labels: np.ndarray,
    budgets: tuple[int, ...],
    names: tuple[str, ...] = ATTACKS,
    seed: int = 0,
    searches: dict[str, Callable[..., Any]] = _SEARCHES,
) -> Examples:
    """Return the L-infinity examples of the PixelDefend paper's attacks, by name and budget.

    FGSM leaves the predicted class. BIM takes min(ε + 4, 1.25 ε) steps of one level. DeepFool and
    C&W are `searches` for the nearest example, which is then clipped into each budget.
    """
    found = {}
    for name in names:
        if name in searches:
            nearest = searches[name](model, images, labels)
        for levels in budgets:
            epsilon, steps = levels / TOP, max(int(min(levels + 4, 1.25 * levels)), 1)
            if name == "random":
                noise = np.random.default_rng(seed).integers(-levels, levels + 1, images.shape)
                examples = np.clip(images + noise / TOP, 0, 1)
            elif name == "FGSM":
                examples = attacks.fgsm(model, images, None, epsilon=epsilon)
            elif name == "BIM":
                examples = attacks.bim(
                    model, images, labels, epsilon=epsilon, steps=steps, step_size=1 / TOP
                )
            else:
                examples = np.clip(nearest, images - epsilon, images + epsilon)
            found[name, levels] = examples.astype(np.float32)
    return found


def shipped_attacks(
    name: str,
    images: np.ndarray,
    labels: np.ndarray,
    budgets: tuple[int, ...],
    names: tuple[str, ...] = ATTACKS,
    seed: int = 0,
) -> Examples:
    """`paper_attacks` on a shipped model and a data set's images. No search is run twice."""

    def search(title: str, model: keras.Model, *batch: np.ndarray) -> np.ndarray:
        return remembered((name, title), partial(_SEARCHES[title], model), *batch)

    searches = {title: partial(search, title) for title in _SEARCHES}
    return paper_attacks(shipped(name), images, labels, budgets, names, seed, dict(searches))
