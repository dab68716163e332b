"""The experiments behind the chapter on the adversarial VAE."""

from dataclasses import dataclass

import numpy as np

from advbook import attacks, zoo
from advbook.evaluation import judge
from advbook.evaluation.protocol import Effort
from advbook.experiments.audited import Audited, Defence, Rows, Which, chosen
from advbook.zoo.recipes import ABLATION


@dataclass(frozen=True, kw_only=True)
class Evasion(Audited):
    """A long search for images that are both misclassified and undetected."""

    epsilon: float = 2.0
    norm: str = "l2"
    effort: Effort = Effort(steps=40, queries=100, rounds=6)  # noqa: RUF009
    title = "VAE detector"

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/cnn", f"{self.dataset}/vae-detector"]

    def build(self) -> Defence:
        detector = zoo.load(self.models[1])
        return Defence(detector.classifier, detector, source=detector.classifier)

    def aware(self, defence: Defence, images: np.ndarray, labels: np.ndarray) -> Rows:
        assert defence.detector is not None
        return {
            name: attacks.evade(defence.detector, images, labels, method=method, **self.budget)
            for name, method in {"orthogonal PGD": "orthogonal", "joint loss": "joint"}.items()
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

    def run(self, which: Which = None) -> dict[str, np.ndarray]:
        """Return, for each detector, which images evaded it."""
        return {name: self.run_one(name, which) for name in self.models}

    def run_one(self, name: str, which: Which = None) -> np.ndarray:
        """Return one row of `run`."""
        detector = zoo.load(name)
        images, labels = chosen(self.dataset, self.split, self.count, which)
        settings = {
            key: getattr(self, key) for key in ("norm", "epsilon", "steps", "draws", "seed")
        }
        found = attacks.evade(detector, images, labels, **settings)
        return judge(detector, found, labels, seed=self.seed).evaded
