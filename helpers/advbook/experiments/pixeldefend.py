"""The experiments behind the PixelDefend chapters. Budgets here are in levels, from 0 to 255."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from advbook import attacks, datasets, defenses, models, zoo
from advbook.models.mixture import TOP
from advbook.zoo.recipes import EPSILON_ATTACK, EPSILON_DEFEND

ATTACKS = ("random", "FGSM", "BIM", "DeepFool", "C&W")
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

_load = cache(zoo.load)  # the same object each time, so that nothing is compiled twice
_memory: dict[object, dict[bytes, Any]] = {}


def _remembered(name: object, function: Callable[[Any], Any], images: np.ndarray) -> np.ndarray:
    """Apply a function of 8-bit images to the new ones only, since tables share many."""
    known = _memory.setdefault(name, {})
    keys = [image.tobytes() for image in np.round(images * TOP).astype(np.uint8)]
    new = [row for row, key in enumerate(keys) if key not in known]
    known.update(zip((keys[row] for row in new), function(images[new]), strict=True))
    return np.stack([known[key] for key in keys])


def paper_attacks(
    model: keras.Model,
    images: np.ndarray,
    labels: np.ndarray,
    budgets: tuple[int, ...],
    names: tuple[str, ...] = ATTACKS,
    seed: int = 0,
) -> dict[tuple[str, int], np.ndarray]:
    """Return the L-infinity examples of the PixelDefend paper's attacks, by name and budget.

    FGSM leaves the predicted class. BIM takes min(ε + 4, 1.25 ε) steps of one level. DeepFool and
    C&W look for the nearest example, which is then clipped into each budget.
    """
    searches: dict[str, Any] = {
        "DeepFool": attacks.deepfool,
        "C&W": partial(attacks.carlini_wagner, search_steps=3, steps=30),
    }
    found = {}
    for name in names:
        if name in searches:
            nearest = searches[name](model, images, labels, norm="linf")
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
        pixelcnn = _load(f"{dataset}/pixelcnn")
        purify = partial(defenses.purify, pixelcnn, epsilon=self.epsilon_defend / TOP)
        purified = _remembered((dataset, self.epsilon_defend), purify, images)
        if self.threshold:
            passed = _remembered((dataset, "bits"), pixelcnn.bits_per_dim, images) < self.threshold
            purified[passed] = images[passed]
        return purified


def pipelines(dataset: str) -> dict[str, tuple[str, Preprocessor]]:
    """Return the rows of the comparison, each with its classifier and its preprocessor."""
    bare, squeezer = Preprocessor(), Preprocessor(bits=SQUEEZED_BITS[dataset])
    purifier = Preprocessor(epsilon_defend=EPSILON_DEFEND[dataset])
    adaptive = Preprocessor(epsilon_defend=EPSILON_DEFEND[dataset], threshold=THRESHOLD[dataset])
    return {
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

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` images are right, in each row."""
        model = _load(self.models[0])
        images, labels = datasets.load(self.dataset, self.split, count or self.count)
        found = paper_attacks(model, images, labels, self.budgets, self.attacks, self.seed)
        return {
            preprocessor.row(*key): models.predict(
                model, preprocessor.apply(self.dataset, examples)
            )
            == labels
            for preprocessor in self.preprocessors
            for key, examples in ({("clean", 0): images} | found).items()
        }


@dataclass(frozen=True)
class Aware:
    """Attacks on a whole pipeline, each on the images that the earlier ones left standing."""

    dataset: str
    classifier: str
    preprocessor: Preprocessor
    levels: int
    steps: int = 40
    queries: int = 300
    split: str = "test"
    count: int = 250
    seed: int = 0

    @property
    def models(self) -> list[str]:
        names = [self.classifier, "pixelcnn", "imitator"][
            : 3 if self.preprocessor.epsilon_defend else 1
        ]
        return [f"{self.dataset}/{name}" for name in names]

    def views(self) -> dict[str, keras.Model]:
        """Return the pipeline under each name of its gradient. All give the same answers."""
        classifier, *others = map(_load, self.models)
        if self.preprocessor.bits:
            squeezed = defenses.squeezed(classifier, bits=self.preprocessor.bits)
            return {"BPDA": attacks.BPDA(squeezed, classifier.input_shape[1:])}
        if not self.preprocessor.epsilon_defend:
            return {"BPDA": classifier}  # with nothing to bridge, it is the true gradient
        settings: dict[str, Any] = {
            "epsilon": self.preprocessor.epsilon_defend / TOP,
            "threshold": self.preprocessor.threshold or None,
        }
        return {
            name: defenses.Purified(classifier, others[0], stand_in=stand_in, **settings)
            for name, stand_in in {"BPDA": None, "imitator": others[1]}.items()
        }

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` images are still right after each attack."""
        images, labels = datasets.load(self.dataset, self.split, count or self.count)
        views = self.views()
        pipeline = views["BPDA"]
        budget: dict[str, Any] = {
            "epsilon": self.levels / TOP,
            "seed": self.seed,
            "stop_early": True,
        }
        # Long steps with momentum did best on validation images: these gradients are rough.
        search = {"steps": self.steps, "step_size": self.levels / TOP / 3, "decay": 0.9, **budget}
        stages: dict[str, Any] = {
            name: partial(attacks.pgd, view, **search) for name, view in views.items()
        }
        if self.preprocessor.threshold:
            stages["bypass"] = partial(
                attacks.stay_likely,
                pipeline.classifier,
                pixelcnn=pipeline.pixelcnn,
                threshold=self.preprocessor.threshold,
                epsilon=self.levels / TOP,
                steps=self.steps,
            )
        stages["Square"] = partial(attacks.square, pipeline, queries=self.queries, **budget)
        standing = ~attacks.succeeded(pipeline, images, labels)
        rows = {"clean": standing.copy()}
        for name, attack in stages.items():
            found = attack(images[standing], labels[standing])
            standing[standing] = ~attacks.succeeded(pipeline, found, labels[standing])
            rows[name] = standing.copy()
        return rows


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
    for classifier, preprocessor in rows:
        preprocessors = tuple(other for name, other in rows if name == classifier)
        found[f"unaware-{classifier}"] = Unaware(
            dataset, classifier, preprocessors, BUDGETS[dataset]
        )
        found[aware_name(classifier, preprocessor)] = Aware(dataset, classifier, preprocessor, main)
    return {f"{dataset}/pixeldefend/{name}": table for name, table in found.items()}


def aware_name(classifier: str, preprocessor: Preprocessor) -> str:
    """Return the last part of the name of a pipeline's `Aware` table."""
    return "-".join(["aware", classifier, *preprocessor.labels()])
