"""Train a model from its recipe, and write its weights and its card."""

import dataclasses
import json
import os
import platform
from pathlib import Path
from typing import Any

import keras
import numpy as np

from advbook import datasets, models, training
from advbook.detectors import AdversarialVAE
from advbook.models.fitting import History
from advbook.storage import replacing, save_arrays
from advbook.zoo import shelf
from advbook.zoo.recipes import RECIPES, ClassifierRecipe, DetectorRecipe


def train(
    name: str, *, folder: str | Path, checkpoints: str | Path | None = None
) -> dict[str, Any]:
    """Train a model into `folder`, where `load(name, folder=folder)` finds it; return its card.

    A detector is trained for the classifier in the same folder, so train that first.
    """
    path, recipe = shelf.locate(name, folder), RECIPES[name]
    schedule = {
        key: getattr(recipe, key) for key in ("epochs", "batch_size", "learning_rate", "seed")
    }
    schedule["checkpoints"] = checkpoints
    if isinstance(recipe, DetectorRecipe):
        classifier = shelf.load(recipe.classifier, folder=folder)
        history, results = _train_detector(recipe, schedule, classifier, path)
    else:
        history, results = _train_classifier(recipe, schedule, path)

    card = {
        "name": name,
        "recipe": dataclasses.asdict(recipe),
        "hardware": f"{os.cpu_count()} {platform.machine()} cores; devices: "
        + ", ".join(keras.distribution.list_devices()),
        "software": f"Keras {keras.__version__} on {keras.backend.backend()}",
        "minutes": round(history.seconds / 60, 1),
        "losses": [float(f"{loss:.4g}") for loss in history.losses],
        **results,
        "sha256": shelf.weights_hash(name, folder=folder),
    }
    with replacing(path.with_suffix(".json")) as partial:
        partial.write_text(json.dumps(card, indent=1) + "\n")
    return card


def _train_classifier(
    recipe: ClassifierRecipe, schedule: dict[str, Any], path: Path
) -> tuple[History, dict[str, Any]]:
    images, labels = datasets.load(recipe.dataset, "train")
    shape, classes = images.shape[1:], len(datasets.CLASS_NAMES[recipe.dataset])
    model = models.cnn(shape, classes, seed=recipe.seed)
    history = training.train_classifier(model, images, labels, **schedule)
    _round_to_half(model)
    images, labels = datasets.load(recipe.dataset, "test")
    accuracy = float(np.mean(models.predict(model, images) == labels))
    header = {"image_shape": shape, "classes": classes}
    save_arrays(path, model.get_weights(), header, kind="classifier", version=1)
    return history, {"test_images": len(images), "clean_accuracy": accuracy}


def _train_detector(
    recipe: DetectorRecipe, schedule: dict[str, Any], classifier: keras.Model, path: Path
) -> tuple[History, dict[str, Any]]:
    detector = AdversarialVAE(
        classifier,
        latent_dim=recipe.latent_dim,
        width=recipe.width,
        samples=recipe.samples,
        temperature=recipe.temperature,
        seed=recipe.seed,
    )
    images, _ = datasets.load(recipe.dataset, "train")
    history = detector.fit(
        images, w_model=recipe.w_model, w_recon=recipe.w_recon, beta=recipe.beta, **schedule
    )
    _round_to_half(detector.vae)
    images, _ = datasets.load(recipe.dataset, "validation")
    detector.infer_threshold(images, false_positive_rate=recipe.false_positive_rate)
    images, labels = datasets.load(recipe.dataset, "test")
    results = {
        "threshold": detector.threshold,
        "test_images": len(images),
        "clean_accuracy": float(np.mean(detector.correct(images) == labels)),
        "false_positives": float(np.mean(detector.predict(images))),
    }
    detector.save(path)
    return history, results


def _round_to_half(model: keras.Model) -> None:
    """Halve the file's size. This comes before any measurement, so the card describes the file."""
    model.set_weights([w.astype(np.float16).astype(w.dtype) for w in model.get_weights()])
