"""Train a model from its recipe, and write its weights and its card."""

import dataclasses
import json
import os
import platform
from pathlib import Path
from typing import Any

import keras

from advbook.storage import replacing
from advbook.zoo import shelf, trainers
from advbook.zoo.recipes import RECIPES


def train(
    name: str, *, folder: str | Path, checkpoints: str | Path | None = None
) -> dict[str, Any]:
    """Train a model into `folder`, where `load(name, folder=folder)` finds it; return its card.

    What a model is trained from, such as a detector's classifier, is read from the same folder.
    Train in the order of `names()`.
    """
    path, recipe = shelf.locate(name, folder), RECIPES[name]
    keys = ("epochs", "batch_size", "learning_rate", "weight_decay", "optimizer", "seed")
    schedule = {key: value for key, value in vars(recipe).items() if key in keys}
    schedule["checkpoints"] = checkpoints
    history, results = trainers.train(recipe, schedule, Path(folder), path)

    card = {
        "name": name,
        "recipe": dataclasses.asdict(recipe),
        "hardware": f"{os.cpu_count()} {platform.machine()} cores; devices: "
        + ", ".join(keras.distribution.list_devices()),
        "software": f"Keras {keras.__version__} on {keras.backend.backend()}",
        "minutes": round(history.seconds / 60, 1),
        "losses": [float(f"{loss:.4g}") for loss in history.losses],
        **({"checks": history.checks} if history.checks else {}),
        **results,
        "sha256": shelf.weights_hash(name, folder=folder),
    }
    with replacing(path.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(card, indent=1) + "\n")
    return card


def obtain(name: str, *, retrain: bool) -> Any:
    """Load a shipped model or, with `retrain`, first train it again into the folder `retrained`."""
    if not isinstance(retrain, bool):
        raise ValueError(f"retrain must be True or False, with a capital, not {retrain!r}.")
    if not retrain:
        return shelf.load(name)
    train(name, folder="retrained", checkpoints=".checkpoints")
    return shelf.load(name, folder="retrained")
