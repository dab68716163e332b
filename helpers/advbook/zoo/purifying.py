"""Train the networks that stand before a classifier, and the classifiers that stand behind one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from advbook import datasets, defenses, models, training
from advbook.storage import save_arrays
from advbook.training import fitting
from advbook.training.adversarial import fgsm_and_bim
from advbook.training.classifiers import example_maker, make_examples
from advbook.training.fitting import History
from advbook.training.objectives import augment
from advbook.zoo import loading
from advbook.zoo.hardware import bulk_batch, round_to_half
from advbook.zoo.recipes import (
    DenoiserRecipe,
    ImitatorRecipe,
    PurifiedRecipe,
    RenewedRecipe,
)


def purifier(
    recipe: PurifiedRecipe | ImitatorRecipe, folder: Path
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the purifier that a recipe is made for."""
    pixelcnn = loading.load(f"{recipe.dataset}/pixelcnn", folder=folder)
    return partial(defenses.purify, pixelcnn, epsilon=recipe.epsilon_defend)


def purified_examples(
    recipe: PurifiedRecipe,
    model: keras.Model,
    purify: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, fitting.Renewal | None]:
    """Return the images and labels to tune `model` on, and what renews the images each epoch."""
    epsilon = recipe.epsilon_attack
    if not isinstance(recipe, RenewedRecipe):
        both = np.concatenate([images, _bim(model, images, labels, epsilon)])
        return purify(both), np.tile(labels, 2), None

    attacks = fgsm_and_bim(epsilon, recipe.steps)
    makers = [example_maker(model, images.shape[1:], each, bulk_batch()) for each in attacks]
    purified = purify(images)

    def renew(epoch: int) -> np.ndarray:
        rng = np.random.default_rng([recipe.seed, epoch])
        step = fitting.Step(keras.random.SeedGenerator(recipe.seed + epoch), 0.0)
        plain = rng.random((len(images), 1, 1, 1)) < 0.3
        # Images move before the attack, since a perturbation that is mirrored loses its effect.
        clean, attacked = (
            np.array(augment(each, recipe.shift, step))
            for each in (np.where(plain, images, purified), images)
        )
        for make, rows in zip(makers, np.array_split(rng.permutation(len(images)), 2), strict=True):
            attacked[rows] = make(attacked[rows], labels[rows])
        return np.concatenate([clean, purify(attacked)])

    return np.concatenate([images, purified]), np.tile(labels, 2), renew


def train_imitator(
    recipe: ImitatorRecipe,
    images: np.ndarray,
    labels: np.ndarray,
    schedule: dict[str, Any],
    folder: Path,
    path: Path,
) -> tuple[History, dict[str, Any]]:
    """Write the weights to `path`, and return the history and the results for the card."""
    rng, epsilon_defend = np.random.default_rng(recipe.seed), recipe.epsilon_defend
    victim = loading.load(f"{recipe.dataset}/{recipe.start}", folder=folder)
    purify = purifier(recipe, folder)

    def pairs(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = rng.uniform(0, 1.5 * recipe.epsilon_attack, (len(images), 1, 1, 1))
        noisy = np.clip(images + sizes * rng.choice([-1, 1], images.shape), 0, 1)
        attacked = _bim(victim, images, labels, recipe.epsilon_attack)
        both = np.concatenate([noisy, attacked], dtype=np.float32)
        return both, purify(both)

    def loss(images: Any, targets: Any, _: fitting.Step) -> Any:
        return ops.mean(ops.square((model(images) - targets) / epsilon_defend), axis=(1, 2, 3))

    images, targets = pairs(images, labels)
    model = models.imitator(images.shape[1:], epsilon_defend, seed=recipe.seed)
    history = fitting.fit(model, loss, images, targets, clip=1.0, **schedule)
    round_to_half(model)
    header = {"image_shape": images.shape[1:], "epsilon": epsilon_defend}
    save_arrays(path, model.get_weights(), header, kind="imitator", version=1)
    images, targets = pairs(*datasets.load(recipe.dataset, "test", 500))
    missed = np.square(model.predict(images, batch_size=500, verbose=0) - targets).mean()
    explained = 1 - missed / np.square(images - targets).mean()
    return history, {"test_images": len(images), "change_explained": float(explained)}


def train_denoiser(
    recipe: DenoiserRecipe, images: np.ndarray, schedule: dict[str, Any], path: Path
) -> tuple[History, dict[str, Any]]:
    """Write the weights to `path`, and return the history and the results for the card."""
    model = models.unet(images.shape[1:], seed=recipe.seed)
    if recipe.guide is None:
        history = training.train_gaussian_denoiser(model, images, **recipe.settings, **schedule)
    else:
        guide = loading.load(f"{recipe.dataset}/{recipe.guide}")
        history = training.train_guided_denoiser(
            model, guide, images, **recipe.settings, **schedule
        )
    round_to_half(model)
    header = {"image_shape": images.shape[1:]}
    save_arrays(path, model.get_weights(), header, kind="denoiser", version=1)
    images, _ = datasets.load(recipe.dataset, "test", 1000)
    noise = np.random.default_rng(recipe.seed).standard_normal(images.shape, np.float32)
    restored = model.predict(images + recipe.test_noise * noise, batch_size=500, verbose=0)
    left = np.sqrt(np.square(restored - images).mean())
    return history, {"test_images": len(images), "noise_left": float(left)}


def _bim(victim: keras.Model, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    attack = training.Adversarial(epsilon, random_start=False)
    return make_examples(victim, images, labels, attack, bulk_batch())
