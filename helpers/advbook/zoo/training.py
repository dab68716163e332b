"""Train a model from its recipe, measure it on test images, and write its weights and card."""

import json
import os
import platform
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from advbook import datasets, imagenet, models, stickers, training
from advbook.detectors import AdversarialVAE
from advbook.inputs import as_count
from advbook.models.classifiers import ARCHITECTURES
from advbook.storage import replacing, save_arrays
from advbook.training.classifiers import example_maker
from advbook.training.density import maximise_likelihood
from advbook.training.fitting import History
from advbook.zoo import loading, patch_data, purifying
from advbook.zoo.hardware import bulk_batch, mixed_precision, round_to_half
from advbook.zoo.recipes import (
    RECIPES,
    AugmentedRecipe,
    ClassifierRecipe,
    DenoiserRecipe,
    DetectorRecipe,
    GPURecipe,
    ImitatorRecipe,
    PixelCNNRecipe,
    PurifiedRecipe,
    Recipe,
    StickerRecipe,
    TunedRecipe,
    UniversalRecipe,
)

_SCHEDULE = (
    "epochs",
    "batch_size",
    "learning_rate",
    "weight_decay",
    "optimizer",
    "clip",
    "averaging",
    "seed",
)


def train(
    name: str,
    *,
    folder: str | Path,
    checkpoints: str | Path | None = None,
    epochs: int = 0,
    train_count: int = 0,
) -> dict[str, Any]:
    """Train a model into `folder`, where `load(name, folder=folder)` finds it; return its card.

    What a model is trained from, such as a detector's classifier, is read from the same folder.
    Train in the order of `names()`. A denoiser's guide is always the shipped one, and so is the
    ResNet that label smoothing and FGSM training start from on CIFAR-10.

    Args:
        name: The model, such as "mnist/cnn".
        folder: Where its weights and its card go.
        checkpoints: A folder for the state after each epoch, from which a broken run resumes.
        epochs: Passes over the training images; 0 means the recipe's.
        train_count: The most training images, or a sticker's views per epoch; 0 means the recipe's.
    """
    path, recipe = loading.locate(name, folder), RECIPES[name]
    recipe = replace(recipe, epochs=as_count("epochs", epochs, minimum=0) or recipe.epochs)
    most = as_count("train_count", train_count, minimum=0) or None
    schedule = {key: value for key, value in vars(recipe).items() if key in _SCHEDULE}
    schedule["checkpoints"] = checkpoints
    history, results = _train(recipe, schedule, Path(folder), path, most)

    card = {
        "name": name,
        "recipe": asdict(recipe),
        **({"train_count": most} if most else {}),
        "hardware": f"{os.cpu_count()} {platform.machine()} cores; devices: "
        + ", ".join(keras.distribution.list_devices()),
        "software": f"Keras {keras.__version__} on {keras.backend.backend()}",
        "minutes": round(history.seconds / 60, 1),
        "losses": [float(f"{loss:.4g}") for loss in history.losses],
        **({"checks": history.checks} if history.checks else {}),
        **results,
        "sha256": loading.weights_hash(name, folder=folder),
    }
    with replacing(path.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(card, indent=1) + "\n")
    return card


def obtain(name: str, *, retrain: bool, epochs: int = 0, train_count: int = 0) -> Any:
    """Load a shipped model or, with `retrain`, first train it again into the folder `retrained`.

    Args:
        name: The model, such as "mnist/cnn".
        retrain: Whether to train it.
        epochs: Shortens the training, as in `train`. It is an error without `retrain`.
        train_count: The same.
    """
    if not isinstance(retrain, bool):
        raise ValueError(f"retrain must be True or False, with a capital, not {retrain!r}.")
    if not retrain:
        if epochs or train_count:
            raise ValueError("epochs and train_count describe training. Set retrain=True too.")
        return loading.load(name)
    train(
        name, folder="retrained", checkpoints=".checkpoints", epochs=epochs, train_count=train_count
    )
    return loading.load(name, folder="retrained")


def _train(
    recipe: Recipe, schedule: dict[str, Any], folder: Path, path: Path, most: int | None
) -> tuple[History, dict[str, Any]]:
    """Write the weights to `path`, and return the history and the results for the card."""
    if isinstance(recipe, StickerRecipe):
        views = min(recipe.views, most or recipe.views)
        return _train_sticker(replace(recipe, views=views), schedule, path)
    if isinstance(recipe, UniversalRecipe):
        return _train_universal(recipe, path, most)
    limits = [limit for limit in (most, getattr(recipe, "count", None)) if limit]
    images, labels = (
        each[: min(limits, default=None)] for each in datasets.load(recipe.dataset, "train")
    )
    if isinstance(recipe, DetectorRecipe):
        classifier = loading.load(recipe.classifier, folder=folder)
        return _train_detector(recipe, images, schedule, classifier, path)
    if isinstance(recipe, PixelCNNRecipe):
        return _train_pixelcnn(recipe, images, schedule, path)
    if isinstance(recipe, ImitatorRecipe):
        return purifying.train_imitator(recipe, images, labels, schedule, folder, path)
    if isinstance(recipe, DenoiserRecipe):
        return purifying.train_denoiser(recipe, images, schedule, path)
    return _train_classifier(recipe, images, labels, schedule, folder, path)


def _train_classifier(
    recipe: ClassifierRecipe,
    images: np.ndarray,
    labels: np.ndarray,
    schedule: dict[str, Any],
    folder: Path,
    path: Path,
) -> tuple[History, dict[str, Any]]:
    test_images, test_labels = datasets.load(recipe.dataset, "test")
    shape, classes = images.shape[1:], len(datasets.CLASS_NAMES[recipe.dataset])
    build = partial(ARCHITECTURES[recipe.architecture], shape, classes, seed=recipe.seed)
    with mixed_precision(isinstance(recipe, GPURecipe)):
        model = build()
    if isinstance(recipe, TunedRecipe):
        source = folder if isinstance(recipe, PurifiedRecipe) else None
        start = loading.load(f"{recipe.dataset}/{recipe.start}", folder=source)
        model.set_weights(start.get_weights())
    if isinstance(recipe, PurifiedRecipe):
        purify = purifying.purifier(recipe, folder)
        images, labels, schedule["renew"] = purifying.purified_examples(
            recipe, model, purify, images, labels
        )
        test_images = purify(test_images)
    method = getattr(training, recipe.method)
    if isinstance(method, type):
        objective = method(**recipe.settings)
        if recipe.settings.get("steps") == 1 or method is training.NoisyFGSM:  # it may collapse
            schedule["check"] = _watcher(model, recipe.dataset, objective.epsilon)
        if isinstance(recipe, AugmentedRecipe) and not schedule.get("renew"):
            objective = training.Augmented(objective, recipe.shift)
        history = training.train_classifier(model, images, labels, objective=objective, **schedule)
    else:
        history = method(model, images, labels, **recipe.settings, **schedule)
    weights, model = model.get_weights(), build()
    model.set_weights(weights)
    round_to_half(model)
    accuracy = float(np.mean(models.predict(model, test_images, batch_size=500) == test_labels))
    header = {"image_shape": shape, "classes": classes}
    save_arrays(path, model.get_weights(), header, kind="classifier", version=1)
    return history, {"test_images": len(test_images), "clean_accuracy": accuracy}


def _watcher(model: keras.Model, dataset: str, epsilon: float) -> Callable[[], dict[str, float]]:
    """Return a check of the accuracy on some validation images, under one step and under many."""
    count = 200 if dataset == "cifar10" else 500  # a few per cent of an epoch's time
    images, labels = datasets.load(dataset, "validation", count)
    attacks = {
        "FGSM": training.Adversarial(epsilon, 1, random_start=False),
        "PGD": training.Adversarial(epsilon, 20),
    }
    makers = {
        name: example_maker(model, images.shape[1:], attack, bulk_batch())
        for name, attack in attacks.items()
    }

    def accuracy(examples: np.ndarray) -> float:
        return float(np.mean(model.predict_on_batch(examples).argmax(axis=1) == labels))

    return lambda: (
        {"images": len(images)}
        | {name: accuracy(make(images, labels)) for name, make in makers.items()}
    )


def _train_detector(
    recipe: DetectorRecipe,
    images: np.ndarray,
    schedule: dict[str, Any],
    classifier: keras.Model,
    path: Path,
) -> tuple[History, dict[str, Any]]:
    detector = AdversarialVAE(
        classifier,
        latent_dim=recipe.latent_dim,
        width=recipe.width,
        samples=recipe.samples,
        temperature=recipe.temperature,
        seed=recipe.seed,
    )
    history = detector.fit(
        images, w_model=recipe.w_model, w_recon=recipe.w_recon, beta=recipe.beta, **schedule
    )
    round_to_half(detector.vae)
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


def _train_pixelcnn(
    recipe: PixelCNNRecipe, images: np.ndarray, schedule: dict[str, Any], path: Path
) -> tuple[History, dict[str, Any]]:
    sizes = {key: getattr(recipe, key) for key in ("width", "blocks", "components", "seed")}
    pixelcnn = models.PixelCNN(images.shape[1:], **sizes)
    history = maximise_likelihood(pixelcnn, images, **schedule)
    round_to_half(pixelcnn)
    pixelcnn.reference = pixelcnn.bits_per_dim(images, batch_size=bulk_batch()).astype(np.float32)
    pixelcnn.to_file(path)
    bits = pixelcnn.bits_per_dim(datasets.load(recipe.dataset, "test")[0], batch_size=bulk_batch())
    return history, {"test_images": len(bits), "bits_per_dim": bits.mean(), "deviation": bits.std()}


def _train_sticker(
    recipe: StickerRecipe, schedule: dict[str, Any], path: Path
) -> tuple[History, dict[str, Any]]:
    network = loading.load(recipe.network)
    if isinstance(network, models.DETR):
        (photos, boxes), loss = (
            patch_data.dogs("train", network),
            stickers.hiding(network, recipe.aim),
        )
    else:
        photos, boxes = patch_data.photos("train", recipe.aim), None
        loss = stickers.towards(network, imagenet.class_names().index(recipe.aim))
    rows, world = np.arange(recipe.views) % len(photos), stickers.World(**recipe.world)
    boxes = None if boxes is None else boxes[rows]
    sticker, history = stickers.train(
        loss, photos[rows], world, boxes=boxes, size=recipe.size, **schedule
    )
    save_arrays(path, [np.round(sticker * 255).astype(np.uint8)], {}, kind="sticker", version=1)
    return history, {"training_photos": len(photos)}


def _train_universal(
    recipe: UniversalRecipe, path: Path, most: int | None
) -> tuple[History, dict[str, Any]]:
    from advbook.attacks import universal  # only here, since the attacks need TensorFlow

    photos, labels = patch_data.labelled("train", most)
    tile, history = universal.train(
        loading.load(recipe.network),
        photos,
        labels,
        epsilon=recipe.levels / 255,
        size=recipe.size,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        seed=recipe.seed,
    )
    save_arrays(path, [np.round(tile * 255).astype(np.int16)], {}, kind="perturbation", version=1)
    return history, {"training_photos": len(photos)}
