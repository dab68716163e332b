"""Find and load trained models."""

import hashlib
import json
from pathlib import Path
from typing import Any

from advbook import models
from advbook.detectors import AdversarialVAE
from advbook.inputs import as_images
from advbook.models.classifiers import ARCHITECTURES
from advbook.storage import DATA, load_arrays
from advbook.zoo import hub
from advbook.zoo.recipes import (
    RECIPES,
    UNTRAINED,
    DenoiserRecipe,
    DetectorRecipe,
    ImitatorRecipe,
    PixelCNNRecipe,
    StickerRecipe,
    UniversalRecipe,
)

WEIGHTS = DATA / "weights"


def names() -> list[str]:
    """Return the name of every shipped model, each after those that it depends on."""
    return [name for name in RECIPES if name not in UNTRAINED]


def card(name: str, *, folder: str | Path = WEIGHTS) -> dict[str, Any]:
    """Return a model's card: recipe, hardware, minutes, losses, test results and SHA-256.

    Args:
        name: One of `names()`, such as "mnist/cnn".
        folder: Where the weights and cards are. By default, the shipped ones.
    """
    return json.loads(locate(name, folder).with_suffix(".json").read_text())


def weights_hash(name: str, *, folder: str | Path = WEIGHTS) -> str:
    """Return the SHA-256 of a model's file of weights. A pinned download needs no reading."""
    if name in hub.PRETRAINED and (pinned := hub.PRETRAINED[name].sha256):
        return pinned
    return hashlib.sha256(locate(name, folder).read_bytes()).hexdigest()


def load(name: str, *, folder: str | Path | None = None, **settings: Any) -> Any:
    """Return a trained Keras network, a detector with its classifier and threshold, or an array.

    The arrays are stickers, and the tile of a universal perturbation.

    Three networks come from Hugging Face, or from a `folder` with their model.safetensors:
    "imagenet/vgg16" (`timm/vgg16.tv_in1k`) and "imagenet/vgg11" (`timm/vgg11.tv_in1k`), of over
    500 MB each, and the object detector "coco/detr" (`facebook/detr-resnet-50`, 167 MB). VGG16
    and DETR are pinned to a revision, and checked against its SHA-256 wherever they come from.

    Args:
        name: One of `names()`, such as "mnist/cnn", or one of those three.
        folder: Where `train` put the model. By default, the shipped weights or the download.
        **settings: The recipe's values that the caller relies on, such as `latent_dim=50`. It is an
            error if the weights were trained with others.
    """
    if name in hub.PRETRAINED:
        return hub.load(name, folder, **settings)
    if folder is None and name in UNTRAINED and not locate(name, WEIGHTS).exists():
        raise ValueError(f"No weights ship for {name}. Train it, and pass that folder.")
    folder = WEIGHTS if folder is None else folder
    path, facts = locate(name, folder), card(name, folder=folder)
    for key, value in settings.items():
        if key not in facts["recipe"]:
            raise TypeError(f"{name} has no setting {key!r}. It has {', '.join(facts['recipe'])}.")
        if value != facts["recipe"][key]:
            raise ValueError(
                f"{name} was trained with {key}={facts['recipe'][key]!r}, not {key}={value!r}. "
                "Train a model with your setting: in a notebook, set retrain=True."
            )
    if weights_hash(name, folder=folder) != facts["sha256"]:
        raise ValueError(f"{path} does not match its card. Reinstall advbook, or train it again.")

    recipe = RECIPES[name]
    if isinstance(recipe, DetectorRecipe):
        return AdversarialVAE.load(path, load(recipe.classifier, folder=folder))
    if isinstance(recipe, PixelCNNRecipe):
        return models.PixelCNN.from_file(path)
    if isinstance(recipe, StickerRecipe):
        return as_images(load_arrays(path, kind="sticker", version=1)[0])[0]
    if isinstance(recipe, UniversalRecipe):
        return load_arrays(path, kind="perturbation", version=1)[0][0].astype("float32") / 255
    if isinstance(recipe, ImitatorRecipe):
        weights, header = load_arrays(path, kind="imitator", version=1)
        model = models.imitator(header["image_shape"], header["epsilon"])
    elif isinstance(recipe, DenoiserRecipe):
        weights, header = load_arrays(path, kind="denoiser", version=1)
        model = models.unet(header["image_shape"])
    else:
        weights, header = load_arrays(path, kind="classifier", version=1)
        build = ARCHITECTURES[facts["recipe"]["architecture"]]  # today's recipe may name another
        model = build(header["image_shape"], header["classes"])
    model.set_weights(weights)
    return model


def locate(name: str, folder: str | Path) -> Path:
    """Return where a model's weights belong."""
    if name not in RECIPES:
        raise ValueError(
            f"No shipped model is named {name!r}. Choose from {', '.join(names())}. "
            f"`load` also takes {', '.join(hub.PRETRAINED)}."
        )
    return Path(folder).expanduser() / f"{name}.safetensors"
