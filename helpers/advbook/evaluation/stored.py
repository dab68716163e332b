"""Tables that are too slow for a page, stored with their settings and per-image outcomes."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from advbook import attacks, datasets, zoo
from advbook.evaluation.detection import judge, strongest
from advbook.storage import DATA, replacing

FORMAT_VERSION = 1
RESULTS = DATA / "results"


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
        """Return, for each attack, which of the first `count` images evaded the detector."""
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
        return {
            name: judge(detector, x, labels, seed=self.seed).evaded for name, x in found.items()
        }


TABLES = {f"{name}/vae-evasion": Evasion(name) for name in ("mnist", "fashion_mnist")}


def compute(name: str, *, folder: Path = RESULTS) -> None:
    """Run a table's experiment and store it. Outcomes are strings with a 0 or 1 per image."""
    outcomes = {
        row: "".join(map(str, flags.astype(int))) for row, flags in TABLES[name].run().items()
    }
    with replacing(folder / f"{name}.json") as partial:
        partial.write_text(json.dumps({**_provenance(name), "outcomes": outcomes}, indent=1) + "\n")


def load(name: str, *, folder: Path = RESULTS) -> dict[str, np.ndarray]:
    """Return a stored table's per-image outcomes, unless it is stale."""
    table = json.loads((folder / f"{name}.json").read_text())
    for key, expected in _provenance(name).items():
        if table.get(key) != expected:
            raise ValueError(f"The stored table {name} is stale in its {key}. Run `make results`.")
    return {row: np.array(list(flags)) == "1" for row, flags in table["outcomes"].items()}


def _provenance(name: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "settings": asdict(TABLES[name]),
        "weights": {model: zoo.weights_hash(model) for model in TABLES[name].models},
    }
