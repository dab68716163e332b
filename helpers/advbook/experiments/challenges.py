"""The leaderboard's experiments that no chapter stores. Each has rows clean, unaware and aware.

A clean image counts for a detector if it is right and not flagged. An attacked one counts if it is
right or flagged, so an attacker may also send it unchanged.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from advbook import attacks, datasets, defenses, models, zoo
from advbook.detectors import SqueezingDetector
from advbook.evaluation._audit import audit
from advbook.experiments.pixeldefend import paper_attacks
from advbook.models.mixture import TOP


@dataclass(frozen=True)
class Undefended:
    """A classifier alone under an L2 budget: PGD, and then the audit."""

    classifier: str
    epsilon: float
    split: str = "sample"
    count: int = 300
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [self.classifier, f"{self.classifier.split('/')[0]}/mlp"]

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` images are right."""
        model, source = map(zoo.load, self.models)
        data = datasets.load(self.classifier.split("/")[0], self.split, count or self.count)
        budget: dict[str, Any] = {"epsilon": self.epsilon, "norm": "l2", "seed": self.seed}
        standing = audit(model, *data, source=source, **budget).standing
        found = attacks.pgd(model, *data, steps=100, **budget)
        unaware = standing["clean"] & ~attacks.succeeded(model, found, data[1])
        aware = unaware & standing["Square"]
        return {"clean": standing["clean"], "unaware": unaware, "aware": aware}


@dataclass(frozen=True)
class Smoothing:
    """Randomized smoothing under an L2 budget. Every image is judged by a fresh vote."""

    sigma: float = 0.5
    epsilon: float = 1.0
    votes: int = 1000
    steps: int = 40
    draws: int = 16
    split: str = "sample"
    count: int = 300
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return ["mnist/gaussian-noise"]

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` images are right, and which are certified."""
        network = zoo.load(self.models[0])
        smoothed = defenses.Smoothed(network, sigma=self.sigma, seed=self.seed)
        images, labels = datasets.load("mnist", self.split, count or self.count)
        budget: dict[str, Any] = {"epsilon": self.epsilon, "norm": "l2", "seed": self.seed}
        effort: dict[str, Any] = {"steps": self.steps, "draws": self.draws, "candidates": 3}
        report = audit(
            smoothed.one_vote, images, labels, source=network, queries=500, **effort, **budget
        )
        found = {
            "clean": images,
            "unaware": attacks.pgd(network, images, labels, steps=100, **budget),
            "aware": report.adversarial_images,
        }
        right = [
            smoothed.votes(x, draws=self.votes, seed=self.seed + 2).argmax(axis=1) == labels
            for x in found.values()
        ]
        classes, radii = smoothed.certify(images, draws=self.votes, seed=self.seed)
        rows = dict(zip(found, np.logical_and.accumulate(right), strict=True))
        return rows | {"certified": (classes == labels) & (radii >= self.epsilon)}


@dataclass(frozen=True)
class SqueezingAlarm:
    """The squeezing detector on MNIST, at 5% false positives and an L-infinity budget."""

    bits: int
    epsilon: float = 0.3
    steps: int = 50
    queries: int = 2000
    split: str = "sample"
    count: int = 300
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return ["mnist/strided"]

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return for which of the first `count` images the defender wins."""
        model = zoo.load(self.models[0])
        detector = SqueezingDetector(model, bits=self.bits)
        detector.infer_threshold(datasets.load("mnist", "validation")[0])
        images, labels = datasets.load("mnist", self.split, count or self.count)
        unaware = attacks.pgd(model, images, labels, epsilon=self.epsilon, seed=self.seed)
        aware = [partial(self._aware, model)]
        return _guarded(model, detector.predict, images, labels, [unaware], aware)

    def _aware(
        self, model: keras.Model, images: np.ndarray, labels: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Fool the rounded view, with BPDA for each class and with Square. Then hide each try."""

        def rounded(batch: Any) -> Any:
            return tf.nn.log_softmax(model(defenses.reduce_bits(batch, self.bits)))

        def others(batch: Any) -> Any:
            return sum(tf.nn.log_softmax(model(x)) for x in (batch, defenses.median_filter(batch)))

        @tf.function
        def towards_agreement(batch: Any) -> Any:
            aim = tf.stop_gradient(tf.exp(rounded(batch)))
            return tf.sign(tf.gradients(aim * others(batch), batch)[0])

        search: dict[str, Any] = {"epsilon": self.epsilon, "seed": self.seed, "stop_early": False}
        bridged = attacks.BPDA(lambda batch: (rounded(batch) + others(batch)) / 3, images.shape[1:])
        tries = [attacks.square(rounded, images, labels, queries=self.queries, **search)] + [
            attacks.apgd(
                bridged, images, (labels + k) % 10, targeted=True, steps=self.steps, **search
            )
            for k in range(1, 10)
        ]
        for found in tries:
            yield found
            # Within its rounding cell a value is free, and can make the other two views agree.
            centre, half = defenses.reduce_bits(found, self.bits), 0.499 / (2**self.bits - 1)
            low, high = (np.clip(images + way * self.epsilon, 0, 1) for way in (-1, 1))
            for size in np.geomspace(0.1, 0.001, self.steps, dtype=np.float32):
                found = np.clip(
                    found + size * towards_agreement(found), centre - half, centre + half
                )
                found = np.clip(found, low, high)
            yield found


@dataclass(frozen=True)
class LikelihoodAlarm:
    """The PixelCNN as a detector before the ResNet, which flags p-values under 0.05."""

    dataset: str
    levels: int
    steps: int = 40
    split: str = "test"
    count: int = 250
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/resnet", f"{self.dataset}/pixelcnn"]

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return for which of the first `count` images the defender wins."""
        model, pixelcnn = map(zoo.load, self.models)
        images, labels = datasets.load(self.dataset, self.split, count or self.count)
        unaware = paper_attacks(model, images, labels, (self.levels,), seed=self.seed).values()
        limit = float(np.quantile(pixelcnn.reference, 0.95))
        known: dict[str, Any] = {"pixelcnn": pixelcnn, "threshold": limit, "steps": self.steps}

        def hide(share: float, x: np.ndarray, y: np.ndarray, **how: Any) -> list[np.ndarray]:
            epsilon = share * self.levels / TOP
            return [attacks.stay_likely(model, x, y, epsilon=epsilon, **known, **how)]

        # A smaller budget also means finer steps, which cost fewer bits.
        aware = [partial(hide, 1), partial(hide, 0.5), partial(hide, 1, keep_black=False, weight=2)]
        return _guarded(
            model, lambda x: pixelcnn.p_values(x) < 0.05, images, labels, unaware, aware
        )


def _guarded(
    model: keras.Model,
    flagged: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    labels: np.ndarray,
    unaware: Iterable[np.ndarray],
    aware: Iterable[Callable[[np.ndarray, np.ndarray], Iterable[np.ndarray]]],
) -> dict[str, np.ndarray]:
    """Judge all attempts. Each of `aware` makes some for the images that are still safe."""

    def safe(attempts: Iterable[np.ndarray], truth: np.ndarray) -> np.ndarray:
        return np.all([~attacks.succeeded(model, x, truth) | flagged(x) for x in attempts], axis=0)

    first = safe([images, *unaware], labels)
    last = first.copy()
    for attack in aware:
        if last.any():
            last[last.copy()] = safe(attack(images[last], labels[last]), labels[last])
    clean = (models.predict(model, images) == labels) & ~flagged(images)
    return {"clean": clean, "unaware": first, "aware": last}
