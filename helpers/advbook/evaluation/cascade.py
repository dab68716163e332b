"""The audit: several attacks in turn, each on the images that the others left standing."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advbook import attacks, models
from advbook.attacks.losses import margin
from advbook.attacks.network import prepare
from advbook.attacks.norms import as_norm
from advbook.batching import batches, fitting_batch
from advbook.evaluation import symptoms
from advbook.evaluation.report import Report
from advbook.inputs import as_count, as_epsilon

_PROBED = 100  # images for the checks behind the warnings


def audit(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    epsilon: float,
    norm: str = "linf",
    steps: int = 100,
    candidates: int = 9,
    queries: int = 5000,
    draws: int = 20,
    source: models.Classifier | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> Report:
    """Measure accuracy under the worst of several attacks, image by image.

    The attacks are APGD with cross-entropy, APGD with targeted DLR, transfer and Square. If the
    model has steps with no gradient, both APGDs also run through `attacks.BPDA`. An image that is
    wrong to begin with counts as an error. The result is an upper bound on the true robustness.

    A random model is attacked through `attacks.Averaged`. Each image keeps the example that fooled
    it in most draws, and all are judged on fresh randomness at the end.

    Args:
        model: A Keras model or a TensorFlow function that returns logits or probabilities.
        steps: Steps in each run of APGD.
        candidates: How many wrong classes targeted DLR aims at.
        queries: Square's budget for each image. For a random model, each draw counts.
        draws: Runs that a random model is averaged over.
        source: The classifier to transfer from. By default a small copy of `model` is trained on
            its answers for 1,200 images.
    """
    network, pixels, truth = prepare(model, images, labels, False, batch_size)
    if not len(pixels):
        raise ValueError("There are no images to audit.")
    ball, epsilon, shape = as_norm(norm), as_epsilon(epsilon, norm), pixels.shape[1:]
    for name, count in {"steps": steps, "candidates": candidates, "queries": queries}.items():
        as_count(name, count)
    seed, size = as_count("seed", seed, minimum=0), fitting_batch(pixels, batch_size)
    draws = as_count("draws", draws)
    random = symptoms.is_random(network, pixels[:size])
    draws = draws if random else 1

    def margins(batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        parts = batches(len(batch), size, "Judging")
        return np.concatenate([margin(network.logits(batch[r]), classes[r], False) for r in parts])

    def wrong(batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return attacks.succeeded(model, batch, classes, batch_size=size)

    def attacked(view: models.Classifier) -> models.Classifier:
        return attacks.Averaged(view, shape, draws=draws) if random else view

    def error_rate(batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        if not random:
            return wrong(batch, classes).astype(float)
        return np.mean([margins(batch, classes) > 0 for _ in range(draws)], axis=0)

    budget: dict[str, Any] = {"epsilon": epsilon, "norm": norm, "batch_size": max(size // draws, 1)}
    # For a random model, an example that only just succeeds is a coin toss.
    search: dict[str, Any] = {**budget, "seed": seed, "stop_early": not random}
    apgd: Callable[..., np.ndarray] = partial(
        attacks.apgd, **search, steps=steps, candidates=candidates
    )

    def transfer(batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        copy = source
        if copy is None:
            step = epsilon / math.prod(shape) ** (1 / ball.order)
            settings: dict[str, Any] = {
                "queries": 1200,
                "rounds": 3,
                "seed": seed,
                "batch_size": size,
            }
            *_, (_, copy) = attacks.substitute_rounds(
                network.logits, pixels[:300], step_size=step, **settings
            )
        return attacks.transfer(copy, batch, classes, **budget)

    bpda, direct = attacks.BPDA(model, shape), attacked(model)
    blind = symptoms.blind_share(network, pixels[:_PROBED], truth[:_PROBED], size)
    views = {"": direct} if blind < 1 else {}
    if bpda.bridged:
        views[" with BPDA"] = attacked(bpda)
    stages: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
        f"APGD-{loss.upper()}{how}": partial(apgd, view, loss=loss)
        for loss in ("ce", "dlr")
        for how, view in views.items()
    }
    stages["transfer"] = transfer
    stages["Square"] = partial(
        attacks.square,
        direct if random else network.logits,
        queries=max(queries // draws, 1),
        horizon=max(2 * queries // draws, 2000),  # as in AutoAttack, squares stay large for longer
        **search,
    )

    best, errors = pixels.copy(), error_rate(pixels, truth)
    author = np.zeros(len(pixels), int)  # the stage whose example is kept; 0 for the clean image
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The gradient was zero")  # the report says so itself
        for stage, attack in enumerate(stages.values(), 1):
            rows = np.flatnonzero(errors < 1)
            if not rows.size or epsilon == 0:
                break
            found = ball.confine(attack(pixels[rows], truth[rows]), pixels[rows], epsilon)
            rates = error_rate(found, truth[rows])
            kept = (rates > errors[rows]) | (author[rows] == 0) & (rates == errors[rows])
            best[rows[kept]], errors[rows[kept]] = found[kept], rates[kept]
            author[rows[kept]] = stage

        before, after = wrong(pixels, truth), wrong(best, truth)
        standing = {
            name: ~np.where((author > 0) & (author <= stage), after, before)
            for stage, name in enumerate(["clean", *stages])
        }
        rows = np.flatnonzero(standing["Square"])[:_PROBED]
        huge = symptoms.huge_budget(epsilon, ball, shape)
        unmoved = 0.0
        if rows.size and views and huge > epsilon > 0:
            found = apgd([*views.values()][-1], pixels[rows], truth[rows], epsilon=huge)
            unmoved = 1 - wrong(found, truth[rows]).mean()

    notes = symptoms.describe(
        probabilities=network.view.from_probabilities,
        saturated=(margins(pixels[:_PROBED], truth[:_PROBED]) < -symptoms.UNDERFLOW).mean(),
        blind=blind,
        bridged=bpda.bridged,
        draws=draws if random else 0,
        standing=standing,
        huge=huge,
        unmoved=unmoved,
    )
    return Report(epsilon, norm, best, standing, notes)
