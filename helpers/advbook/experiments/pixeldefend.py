"""The experiments behind the PixelDefend chapters. Budgets here are in levels, from 0 to 255."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from advbook import defenses, models
from advbook.detectors import LikelihoodDetector
from advbook.evaluation.protocol import Effort
from advbook.experiments.audited import Audited, Defence, Rows, Which, chosen, remembered, shipped
from advbook.experiments.paper import ATTACKS, shipped_attacks
from advbook.experiments.paper import (
    paper_attacks as paper_attacks,  # the chapters take it from here
)
from advbook.models.mixture import TOP
from advbook.zoo.recipes import EPSILON_ATTACK, EPSILON_DEFEND, RECIPES

BUDGETS = {"fashion_mnist": (8, 25), "cifar10": (2, 8, 16)}
SQUEEZED_BITS = {"fashion_mnist": 3, "cifar10": 5}
# Adaptive PixelDefend's bits per dimension: the best of the candidates, on validation images.
THRESHOLD = {"fashion_mnist": 3.5, "cifar10": 3.5}
DEFEND_LEVELS = {
    "fashion_mnist": (0, 8, 16, 24, 32, 48, 64, 96),
    "cifar10": (0, 4, 8, 12, 16, 24, 32),
}
THRESHOLDS = {
    "fashion_mnist": (0.0, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0),
    "cifar10": (0.0, 3.0, 3.5, 4.0, 4.5, 5.0),
}


@dataclass(frozen=True)
class Preprocessor:
    """What stands before a classifier: nothing, a squeezer, or a purifier."""

    bits: int = 0
    epsilon_defend: int = 0
    threshold: float = 0.0

    def labels(self) -> dict[str, float]:
        """Return the settings that are in use, under the words that stored tables have for them."""
        words = {"bits": self.bits, "reach": self.epsilon_defend, "threshold": self.threshold}
        return {word: value for word, value in words.items() if value}

    def row(self, attack: str = "clean", levels: int = 0) -> str:
        """Name the outcomes behind this preprocessor, in a stored table."""
        parts = [f"{key} {value}" for key, value in self.labels().items()]
        return f"{', '.join(parts) or 'bare'}: {attack} {levels}"

    def apply(self, dataset: str, images: np.ndarray) -> np.ndarray:
        """Return what the classifier gets to see."""
        if self.bits:
            return np.array(defenses.median_filter(defenses.reduce_bits(images, self.bits)))
        if not self.epsilon_defend:
            return images
        pixelcnn = shipped(f"{dataset}/pixelcnn")
        purify = partial(defenses.purify, pixelcnn, epsilon=self.epsilon_defend / TOP)
        purified = remembered((dataset, self.epsilon_defend), purify, images)
        if self.threshold:
            passed = remembered((dataset, "bits"), pixelcnn.bits_per_dim, images) < self.threshold
            purified[passed] = images[passed]
        return purified


def pipelines(dataset: str) -> dict[str, tuple[str, Preprocessor]]:
    """Return the rows of the comparison, each with its classifier and its preprocessor."""
    bare, squeezer = Preprocessor(), Preprocessor(bits=SQUEEZED_BITS[dataset])
    purifier = Preprocessor(epsilon_defend=EPSILON_DEFEND[dataset])
    adaptive = Preprocessor(epsilon_defend=EPSILON_DEFEND[dataset], threshold=THRESHOLD[dataset])
    rows = {
        "ResNet": ("resnet", bare),
        "VGG": ("vgg", bare),
        "FGSM training": ("adversarial-fgsm", bare),
        "BIM training": ("adversarial-bim", bare),
        "label smoothing": ("label-smoothing", bare),
        "squeezing": ("resnet", squeezer),
        "FGSM training + squeezing": ("adversarial-fgsm", squeezer),
        "ResNet + PD": ("resnet", purifier),
        "VGG + PD": ("vgg", purifier),
        "FGSM training + PD": ("adversarial-fgsm", purifier),
        "FGSM training + adaptive PD": ("adversarial-fgsm", adaptive),
        "BIM training + PD": ("adversarial-bim", purifier),
        "fine-tuned + PD": ("purified", purifier),
    }
    if dataset == "cifar10":
        rows |= {
            "ResNet-32": ("resnet32", bare),
            "ResNet-32 + PD": ("resnet32", purifier),
            "fine-tuned ResNet-32 + PD": ("resnet32-purified", purifier),
        }
    return rows


@dataclass(frozen=True)
class Unaware:
    """The paper's attacks on a bare classifier, judged behind each of its `preprocessors`."""

    dataset: str
    classifier: str
    preprocessors: tuple[Preprocessor, ...]
    budgets: tuple[int, ...]
    attacks: tuple[str, ...] = ATTACKS
    split: str = "test"
    count: int = 1000
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/{self.classifier}", f"{self.dataset}/pixelcnn"]

    def run(self, which: Which = None) -> dict[str, np.ndarray]:
        """Return which images are right, in each row."""
        model = shipped(self.models[0])
        images, labels = chosen(self.dataset, self.split, self.count, which)
        found = shipped_attacks(
            self.models[0], images, labels, self.budgets, self.attacks, self.seed
        )
        return {
            preprocessor.row(*key): models.predict(
                model, preprocessor.apply(self.dataset, examples)
            )
            == labels
            for preprocessor in self.preprocessors
            for key, examples in ({("clean", 0): images} | found).items()
        }


@dataclass(frozen=True, kw_only=True)
class Aware(Audited):
    """The paper's attacks on the bare classifier, and then the audit of the whole pipeline."""

    pipeline: str
    split: str = "test"
    count: int = 250

    @property
    def title(self) -> str:
        return self.pipeline

    @property
    def models(self) -> list[str]:
        classifier, preprocessor = pipelines(self.dataset)[self.pipeline]
        names = [classifier, *(["pixelcnn", "imitator"] if preprocessor.epsilon_defend else [])]
        return [f"{self.dataset}/{name}" for name in names]

    @property
    def trained(self) -> list[str]:
        lineage = self.models[:1]  # the classifier, and all that it was fine-tuned from
        while start := getattr(RECIPES[lineage[-1]], "start", None):
            lineage.append(f"{self.dataset}/{start}")
        return lineage + self.models[1:2]

    def build(self) -> Defence:
        classifier, *others = map(shipped, self.models)
        preprocessor, model = pipelines(self.dataset)[self.pipeline][1], classifier
        if preprocessor.bits:
            model = defenses.squeezed(classifier, bits=preprocessor.bits)
        if preprocessor.epsilon_defend:
            model = defenses.Purified(
                classifier,
                others[0],
                epsilon=preprocessor.epsilon_defend / TOP,
                threshold=preprocessor.threshold or None,
                stand_in=others[1],
            )
        return Defence(model, source=classifier)

    def unaware(self, defence: Defence, images: np.ndarray, labels: np.ndarray) -> Rows:
        levels = round(self.epsilon * TOP)
        found = shipped_attacks(self.models[0], images, labels, (levels,), seed=self.seed)
        return {name: examples for (name, _), examples in found.items()}


@dataclass(frozen=True, kw_only=True)
class LikelihoodAlarm(Aware):
    """The PixelCNN as a detector before the ResNet, which flags p-values under 0.05."""

    pipeline: str = "ResNet"
    title = "likelihood detector"

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/resnet", f"{self.dataset}/pixelcnn"]

    def build(self) -> Defence:
        model, pixelcnn = map(shipped, self.models)
        threshold = float(np.quantile(pixelcnn.reference, 0.95))
        return Defence(
            model, LikelihoodDetector(model, pixelcnn, threshold=threshold), source=model
        )


def tables(dataset: str) -> dict[str, Unaware | Aware]:
    """Return the experiments on one data set, under the names that they are stored by."""
    rows, main = pipelines(dataset).values(), EPSILON_ATTACK[dataset]
    epsilon_defend = EPSILON_DEFEND[dataset]
    tuning: dict[str, Any] = {"split": "validation", "count": 500}
    by_epsilon_defend = tuple(Preprocessor(epsilon_defend=each) for each in DEFEND_LEVELS[dataset])
    thresholds = tuple(
        Preprocessor(epsilon_defend=epsilon_defend, threshold=each) for each in THRESHOLDS[dataset]
    )
    found: dict[str, Unaware | Aware] = {
        "reach": Unaware(
            dataset, "resnet", by_epsilon_defend, BUDGETS[dataset], ("BIM",), **tuning
        ),
        "threshold": Unaware(dataset, "adversarial-fgsm", thresholds, (main,), **tuning),
    }
    if dataset == "cifar10":  # the control for depth, which is no row of the comparison
        purifier = Preprocessor(epsilon_defend=epsilon_defend)
        found["depth"] = Unaware(dataset, "resnet32-short", (purifier,), (main,), ("FGSM", "BIM"))
    for title, (classifier, preprocessor) in pipelines(dataset).items():
        preprocessors = tuple(other for name, other in rows if name == classifier)
        found[f"unaware-{classifier}"] = Unaware(
            dataset, classifier, preprocessors, BUDGETS[dataset]
        )
        aware = Aware(dataset=dataset, epsilon=main / TOP, pipeline=title)
        if preprocessor.epsilon_defend:  # each query costs a purification
            aware = replace(aware, count=100, effort=_purifier_effort(dataset, classifier))
        found[aware_name(classifier, preprocessor)] = aware
    alarm = LikelihoodAlarm(
        dataset=dataset, epsilon=main / TOP, effort=Effort(steps=40, queries=500)
    )
    named = {f"{dataset}/pixeldefend/{name}": table for name, table in found.items()}
    return named | {f"{dataset}/likelihood-alarm": alarm}


def _purifier_effort(dataset: str, classifier: str) -> Effort:
    """On Fashion-MNIST, the plain ResNet's row shows that long gradient runs add little."""
    if dataset == "fashion_mnist" and classifier != "resnet":
        return Effort(steps=25, candidates=2, queries=3000)
    return Effort(candidates=3, queries=2000)


def aware_name(classifier: str, preprocessor: Preprocessor) -> str:
    """Return the last part of the name of a pipeline's `Aware` table."""
    return "-".join(["aware", classifier, *preprocessor.labels()])
