"""The experiments behind the stored tables. Each gives named rows with one outcome per image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from advbook import attacks, datasets, zoo
from advbook.evaluation.detection import judge, strongest
from advbook.zoo.recipes import ABLATION


@dataclass(frozen=True)
class Evasion:
    """A long search for images that are both misclassified and undetected."""

    dataset: str
    split: str = "sample"  # it ships with the package, so any reader can recompute a slice
    count: int = 1000
    norm: str = "l2"
    epsilon: float = 2.0
    steps: int = 100
    steps_per_target: int = 40
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/cnn", f"{self.dataset}/vae-detector"]

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return, for each attack, which of the first `count` images evaded the detector.

        The row "clean" is the defender's: which images are right and not flagged, with no attack.
        """
        detector = zoo.load(self.models[1])
        images, labels = datasets.load(self.dataset, self.split, count or self.count)
        budget: dict[str, Any] = {"epsilon": self.epsilon, "norm": self.norm, "seed": self.seed}
        found = {
            "no attack": images,
            "PGD, unaware": attacks.pgd(
                detector.classifier, images, labels, steps=self.steps, **budget
            ),
            "orthogonal PGD": attacks.evade(
                detector, images, labels, method="orthogonal", steps=self.steps, **budget
            ),
            "joint loss": attacks.evade(detector, images, labels, steps=self.steps, **budget),
        }
        own_seed = self.seed + 1  # the attacker never sees the noise that it is judged with
        best = strongest(detector, list(found.values()), labels, seed=own_seed)
        found["best of these"] = best.copy()
        classes = detector.logits.classes
        for shift in range(1, classes):
            left = ~judge(detector, best, labels, seed=own_seed).evaded
            targets = (labels[left] + shift) % classes
            aimed = attacks.evade(
                detector,
                images[left],
                targets,
                targeted=True,
                steps=self.steps_per_target,
                **budget,
            )
            best[left] = strongest(detector, [best[left], aimed], labels[left], seed=own_seed)
        found["then every target class"] = best
        clean = judge(detector, images, labels, seed=self.seed)
        return {"clean": ~clean.wrong & ~clean.flagged} | {
            name: judge(detector, x, labels, seed=self.seed).evaded for name, x in found.items()
        }


@dataclass(frozen=True)
class AblationEvasion:
    """The joint loss against each of the small detectors that differ in their loss."""

    dataset: str
    split: str = "sample"
    count: int = 300
    norm: str = "l2"
    epsilon: float = 2.0
    steps: int = 100
    draws: int = 8  # a prior term makes the score noisy, and fewer draws would flatter it
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/small-vae-{variant}" for variant in ABLATION]

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return, for each detector, which of the first `count` images evaded it."""
        return {name: self.run_one(name, count) for name in self.models}

    def run_one(self, name: str, count: int | None = None) -> np.ndarray:
        """Return one row of `run`."""
        detector = zoo.load(name)
        images, labels = datasets.load(self.dataset, self.split, count or self.count)
        settings = {
            key: getattr(self, key) for key in ("norm", "epsilon", "steps", "draws", "seed")
        }
        found = attacks.evade(detector, images, labels, **settings)
        return judge(detector, found, labels, seed=self.seed).evaded
