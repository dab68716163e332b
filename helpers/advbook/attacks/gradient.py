"""FGSM and PGD: ascent on a classifier's cross-entropy."""

from functools import lru_cache

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook import models
from advbook.attacks.judging import lead, log_odds
from advbook.attacks.loop import Loop, Reading
from advbook.inputs import as_images, as_labels

# An example must clear the boundary by this share of its largest logit to count inside the
# loop, so that it is still across when another batch size rounds differently.
_CLEARANCE = 1e-5


def fgsm(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    *,
    epsilon: float,
    norm: str = "linf",
    targeted: bool = False,
    batch_size: int = 128,
) -> np.ndarray:
    """Take one step of size `epsilon` along the gradient: its sign, or under L2 its direction.

    The arguments are those of `pgd`.
    """
    return pgd(
        model,
        images,
        labels,
        epsilon=epsilon,
        norm=norm,
        steps=1,
        step_size=epsilon,
        random_start=False,
        keep_best=False,
        targeted=targeted,
        batch_size=batch_size,
    )


def pgd(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    *,
    epsilon: float,
    norm: str = "linf",
    steps: int = 40,
    step_size: float | None = None,
    random_start: bool = True,
    restarts: int = 1,
    stop_early: bool = False,
    keep_best: bool = True,
    targeted: bool = False,
    seed: int = 0,
    batch_size: int = 128,
) -> np.ndarray:
    """Run projected gradient descent, and return float32 images within `epsilon` of the input.

    Args:
        model: A Keras model or a TensorFlow function that returns logits or probabilities.
        images: Floats in [0, 1], or uint8.
        labels: The classes to leave or, if `targeted`, to reach. None leaves the predicted ones.
        epsilon: The budget, in pixel units of [0, 1].
        norm: "linf" or "l2".
        steps: Gradient steps in each run.
        step_size: By default 2.5 * epsilon / steps, or under L2 10 * epsilon / steps.
        random_start: Start from a uniform point in the budget.
        restarts: Number of runs. Each image keeps its worst case.
        stop_early: Drop an image once it succeeds. Faster, but it ends near the boundary.
        keep_best: Return the best iterate (success first, then loss), and not the last.
        targeted: Aim at `labels`.
        seed: Seeds the random starts.
        batch_size: Bounds the working memory.
    """
    pixels = as_images(images)
    if labels is None:
        if targeted:
            raise ValueError("A targeted attack needs labels: the classes to reach.")
        labels = models.predict(model, pixels, batch_size=batch_size)
    # A trace follows a Keras model's weights, but would freeze whatever a function closes over.
    build = _cached_loop if isinstance(model, keras.Model) else _build_loop
    loop, classes = build(model, pixels.shape[1:], norm, targeted, stop_early, keep_best)
    return loop.run(
        pixels,
        as_labels(labels, len(pixels), classes),
        epsilon=epsilon,
        steps=steps,
        step_size=step_size,
        random_start=random_start,
        restarts=restarts,
        seed=seed,
        batch_size=batch_size,
    )


def _build_loop(
    model: models.Classifier,
    image_shape: tuple[int, ...],
    norm: str,
    targeted: bool,
    stop_early: bool,
    keep_best: bool,
) -> tuple[Loop, int]:
    view = models.Logits(model, image_shape)
    towards = 1.0 if targeted else -1.0

    def probe(images: tf.Tensor, labels: tf.Tensor, _: tf.Tensor) -> Reading:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            logits = tf.ensure_shape(view(images), (None, view.classes))
            gain = towards * log_odds(logits, labels)
        gradient = tape.gradient(gain, images)
        if gradient is None:
            raise ValueError("The model has no gradient with respect to its input.")
        clearance = _CLEARANCE * tf.reduce_max(tf.abs(logits), axis=1)
        return Reading(gradient, towards * lead(logits, labels) > clearance, gain)

    return Loop(probe, image_shape, norm, stop_early=stop_early, keep_best=keep_best), view.classes


_cached_loop = lru_cache(maxsize=8)(_build_loop)
