"""The audit: several attacks in turn, each on the images that the others left standing."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advbook import attacks, defenses, models
from advbook.attacks.losses import success_margin
from advbook.attacks.network import as_network, prepare
from advbook.attacks.norms import as_norm
from advbook.batching import batches, fitting_batch
from advbook.evaluation import checks
from advbook.evaluation.report import Report
from advbook.inputs import as_count, as_epsilon

PROBED = 100  # images for the checks behind the warnings
_Attack = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
    model has steps with no gradient, both APGDs also run through `attacks.BPDA`, and adaptive
    PixelDefend also meets `attacks.stay_likely`. An image that is wrong to begin with counts as an
    error. The result is an upper bound on the true robustness.

    A random model is attacked through `attacks.Averaged`. Each image keeps the example that fooled
    it in most draws, and all are judged on fresh randomness at the end.

    Args:
        model: A Keras model or a TensorFlow function that returns logits or probabilities.
        steps: Steps in each run of APGD.
        candidates: How many wrong classes targeted DLR aims at.
        queries: Square's budget for each image. For a random model, each draw counts.
        draws: Runs that a random model is averaged over.
        source: The classifier to transfer from. By default a small copy of `model` is trained on
            its answers for 1,200 images, or fewer if they are larger than 64 x 64.
    """
    _, pixels, truth = prepare(model, images, labels, False, batch_size)
    effort = {"steps": steps, "candidates": candidates, "queries": queries, "draws": draws}
    cascade = Cascade(model, pixels, truth, epsilon, norm, effort, source, seed, batch_size)
    best, standing = cascade.run(pixels, truth, cascade.epsilon)
    rows = np.flatnonzero(standing["Square"])[:PROBED]
    notes = cascade.warnings(standing, pixels[rows], truth[rows])
    return Report(cascade.epsilon, norm, best, standing, notes)


class Cascade:
    """The attacks of `audit`, fitted to a model once so that they can run on batch after batch.

    The first of `pixels` serve to probe the model, and to train the copy for transfer.
    """

    def __init__(
        self,
        model: models.Classifier,
        pixels: np.ndarray,
        truth: np.ndarray,
        epsilon: float,
        norm: str,
        effort: dict[str, int],
        source: models.Classifier | None,
        seed: int,
        batch_size: int | None,
    ) -> None:
        if not len(pixels):
            raise ValueError("There are no images to audit.")
        self.model, self.source, self.shape = model, source, pixels.shape[1:]
        self.norm, self.ball, self.epsilon = norm, as_norm(norm), as_epsilon(epsilon, norm)
        self.effort = {name: as_count(name, count) for name, count in effort.items()}
        self.seed, self.size = as_count("seed", seed, minimum=0), fitting_batch(pixels, batch_size)
        self.network, self.seeds = as_network(model, self.shape), pixels[:300]
        self.random = checks.is_random(self.network, pixels[: self.size])
        self.draws = self.effort["draws"] if self.random else 1

        probed = pixels[:PROBED], truth[:PROBED]
        self.saturated = (self._margins(*probed) < -checks.UNDERFLOW).mean()
        self.bpda, self.direct = attacks.BPDA(model, self.shape), self._steadied(model)
        self.zero_gradient = checks.zero_gradient_share(self.network, *probed, self.size)
        self.views = {"": self.direct} if self.zero_gradient < 1 else {}
        if self.bpda.bridged:
            self.views[" with BPDA"] = self._steadied(self.bpda)

    def run(
        self, pixels: np.ndarray, truth: np.ndarray, epsilon: float
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return each image's worst case, and which images stand after each attack."""
        stages, best, errors = self._stages(epsilon), pixels.copy(), self._error_rate(pixels, truth)
        author = np.zeros(len(pixels), int)  # the stage whose example is kept; 0 for none
        for stage, attack in enumerate(stages.values(), 1):
            rows = np.flatnonzero(errors < 1)
            if not rows.size or epsilon == 0:
                break
            found = _quietly(attack, pixels[rows], truth[rows])
            found = self.ball.confine(found, pixels[rows], epsilon)
            rates = self._error_rate(found, truth[rows])
            kept = (rates > errors[rows]) | (author[rows] == 0) & (rates == errors[rows])
            best[rows[kept]], errors[rows[kept]] = found[kept], rates[kept]
            author[rows[kept]] = stage
        before, after = self._wrong(pixels, truth), self._wrong(best, truth)
        return best, {
            name: ~np.where((author > 0) & (author <= stage), after, before)
            for stage, name in enumerate(["clean", *stages])
        }

    def warnings(
        self, standing: dict[str, np.ndarray], survivors: np.ndarray, truth: np.ndarray
    ) -> list[str]:
        """Describe the model's symptoms, after trying a huge budget on some `survivors`."""
        huge, unmoved = checks.huge_budget(self.epsilon, self.ball, self.shape), 0.0
        if len(survivors) and self.views and huge > self.epsilon > 0:
            attack = self._stages(huge)[f"APGD-CE{[*self.views][-1]}"]
            unmoved = 1 - self._wrong(_quietly(attack, survivors, truth), truth).mean()
        return checks.describe(
            probabilities=self.network.view.from_probabilities,
            saturated=self.saturated,
            zero_gradient=self.zero_gradient,
            bridged=self.bpda.bridged,
            draws=self.draws if self.random else 0,
            standing=standing,
            huge=huge,
            unmoved=unmoved,
        )

    def _stages(self, epsilon: float) -> dict[str, _Attack]:
        size, model, queries = max(self.size // self.draws, 1), self.model, self.effort["queries"]
        budget: dict[str, Any] = {"epsilon": epsilon, "norm": self.norm, "batch_size": size}
        # For a random model, an example that only just succeeds is a coin toss.
        search: dict[str, Any] = {**budget, "seed": self.seed, "stop_early": not self.random}
        value_and_gradient: dict[str, Any] = search | {
            name: self.effort[name] for name in ("steps", "candidates")
        }
        stages: dict[str, _Attack] = {
            f"APGD-{loss.upper()}{how}": partial(
                attacks.apgd, view, loss=loss, **value_and_gradient
            )
            for loss in ("ce", "dlr")
            for how, view in self.views.items()
        }
        if isinstance(model, defenses.Purified) and model.threshold is not None:
            stages["bypass"] = partial(
                attacks.stay_likely,
                model.classifier,
                pixelcnn=model.pixelcnn,
                threshold=model.threshold,
                epsilon=self._spread(epsilon),
                steps=self.effort["steps"],
            )
        stages["transfer"] = lambda *batch: attacks.transfer(self._copy, *batch, **budget)
        stages["Square"] = partial(
            attacks.square,
            self.direct if self.random else self.network.logits,
            queries=max(queries // self.draws, 1),
            horizon=max(2 * queries // self.draws, 2000),  # as in AutoAttack, squares shrink late
            **search,
        )
        return stages

    @cached_property
    def _copy(self) -> models.Classifier:
        if self.source is not None:
            return self.source
        queries = min(max(2**24 // math.prod(self.shape), 32), 1200)
        *_, (_, copy) = attacks.substitute_rounds(
            self.network.logits,
            self.seeds[: queries // 4],
            step_size=self._spread(self.epsilon),
            queries=queries,
            rounds=3,
            seed=self.seed,
            batch_size=self.size,
        )
        return copy

    def _spread(self, epsilon: float) -> float:
        """Return the change to each value, if the budget is spread evenly."""
        return epsilon / math.prod(self.shape) ** (1 / self.ball.order)

    def _steadied(self, view: models.Classifier) -> models.Classifier:
        return attacks.Averaged(view, self.shape, draws=self.draws) if self.random else view

    def _margins(self, batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        parts = batches(len(batch), self.size, "Judging")
        return np.concatenate(
            [success_margin(self.network.logits(batch[r]), classes[r], False) for r in parts]
        )

    def _wrong(self, batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return attacks.succeeded(self.model, batch, classes, batch_size=self.size)

    def _error_rate(self, batch: np.ndarray, classes: np.ndarray) -> np.ndarray:
        if not self.random:
            return self._wrong(batch, classes).astype(float)
        return np.mean([self._margins(batch, classes) > 0 for _ in range(self.draws)], axis=0)


def _quietly(attack: _Attack, pixels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The gradient was zero")  # the report says so itself
        return attack(pixels, truth)
