"""Train a model from its recipe, and write its weights and its card."""

import dataclasses
import json
import os
import platform
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from advbook import datasets, models, training
from advbook.detectors import AdversarialVAE
from advbook.models.classifiers import ARCHITECTURES
from advbook.models.fitting import History
from advbook.storage import replacing, save_arrays
from advbook.training.classifiers import make_examples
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


def _train_classifier(
    recipe: ClassifierRecipe, schedule: dict[str, Any], path: Path
) -> tuple[History, dict[str, Any]]:
    images, labels = datasets.load(recipe.dataset, "train")
    shape, classes = images.shape[1:], len(datasets.CLASS_NAMES[recipe.dataset])
    model = ARCHITECTURES[recipe.architecture](shape, classes, seed=recipe.seed)
    method = getattr(training, recipe.method)
    if isinstance(method, type):
        objective = method(**recipe.settings)
        if recipe.settings.get("steps") == 1:  # one-step adversarial training may collapse
            schedule["check"] = partial(_watch, model, recipe.dataset, objective.epsilon)
        history = training.train_classifier(model, images, labels, objective=objective, **schedule)
    else:
        history = method(model, images, labels, **recipe.settings, **schedule)
    _round_to_half(model)
    images, labels = datasets.load(recipe.dataset, "test")
    accuracy = float(np.mean(models.predict(model, images) == labels))
    header = {"image_shape": shape, "classes": classes}
    save_arrays(path, model.get_weights(), header, kind="classifier", version=1)
    return history, {"test_images": len(images), "clean_accuracy": accuracy}


def _watch(model: keras.Model, dataset: str, epsilon: float) -> dict[str, float]:
    """Return the accuracy on some validation images, under one step and under many."""
    images, labels = datasets.load(dataset, "validation", 500)
    result: dict[str, float] = {"images": len(images)}
    for name, steps in {"FGSM": 1, "PGD": 20}.items():
        attack = training.Adversarial(epsilon, steps, random_start=steps > 1)
        found = make_examples(model, images, labels, attack)
        result[name] = float(np.mean(models.predict(model, found) == labels))
    return result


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
