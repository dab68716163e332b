"""Tables that are too slow for a page, stored with their settings and per-image outcomes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from advbook import zoo
from advbook.experiments import challenges, physical, pixeldefend
from advbook.experiments.mnist import DEFENCES, Defended
from advbook.experiments.vae import AblationEvasion, Evasion
from advbook.storage import DATA, replacing
from advbook.zoo.recipes import EPSILON_ATTACK

FORMAT_VERSION = 1
RESULTS = DATA / "results"
# Each is a dataclass of settings, with the names of its `models` and a method `run(count)`.
TABLES: dict[str, Any] = {
    "mnist/vae-evasion": Evasion("mnist"),
    "mnist/vae-ablation": AblationEvasion("mnist"),
    "fashion_mnist/vae-evasion": Evasion("fashion_mnist"),
    "fashion_mnist/vae-ablation": AblationEvasion("fashion_mnist"),
    **{f"mnist/audit-{name}": Defended(name) for name in DEFENCES},
    **{
        f"mnist/audit-{name}-test": Defended(name, "test", 1000)
        for name in ("adversarial-pgd", "interval-bounds")
    },
    **pixeldefend.tables("fashion_mnist"),
    **pixeldefend.tables("cifar10"),
    "imagenet/sticker": physical.Hijacking(),
    "coco/sticker": physical.Hiding(),
    "mnist/undefended-l2-1": challenges.Undefended("mnist/strided", 1.0),
    "mnist/undefended-l2-2": challenges.Undefended("mnist/cnn", 2.0),
    "fashion_mnist/undefended-l2-2": challenges.Undefended("fashion_mnist/cnn", 2.0),
    "mnist/smoothing": challenges.Smoothing(),
    **{f"mnist/squeezing-alarm-{bits}": challenges.SqueezingAlarm(bits) for bits in (3, 1)},
    **{
        f"{dataset}/likelihood-alarm": challenges.LikelihoodAlarm(dataset, levels)
        for dataset, levels in EPSILON_ATTACK.items()
    },
}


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
        "settings": json.loads(json.dumps(asdict(TABLES[name]))),  # JSON has no tuples
        "weights": {model: zoo.weights_hash(model) for model in TABLES[name].models},
    }
