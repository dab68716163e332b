"""The peers' attacks, each as `attack(images, labels, batch_size, effort) -> images`.

`effort` scales the iterations, so that a short trial can find the best batch size.
"""

import math
from collections.abc import Callable
from typing import Any

import foolbox
import keras
import numpy as np
import tensorflow as tf
from art.estimators.classification import TensorFlowV2Classifier

from advbook.batching import never_alone

Contender = Callable[[np.ndarray, np.ndarray, int, float], np.ndarray]


def scaled(settings: dict[str, Any], effort: float) -> dict[str, Any]:
    counts = ("steps", "max_iter", "nb_iter", "queries")
    return {k: math.ceil(v * effort) if k in counts else v for k, v in settings.items()}


def in_batches(attack: Callable[..., Any], **settings: Any) -> Contender:
    def run(images: np.ndarray, labels: np.ndarray, size: int, effort: float) -> np.ndarray:
        pairs = tf.data.Dataset.from_tensor_slices((images, labels)).batch(size)
        return np.concatenate([attack(x, y=y, **scaled(settings, effort)) for x, y in pairs])

    return run


def from_foolbox(
    model: keras.Model, kind: type, epsilon: float | None = None, **settings: Any
) -> Contender:
    wrapped = foolbox.TensorFlowModel(model, bounds=(0, 1))
    return in_batches(
        lambda x, y, **given: kind(**given)(wrapped, x, y, epsilons=epsilon)[1], **settings
    )


def art_classifier(model: keras.Model) -> TensorFlowV2Classifier:
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)

    def call(images: Any, training: bool = False) -> tf.Tensor:  # ART often sends a single image
        return never_alone(model, tf.convert_to_tensor(images))

    return TensorFlowV2Classifier(call, 10, model.input_shape[1:], loss, clip_values=(0, 1))


def from_art(model: keras.Model, kind: type, **settings: Any) -> Contender:
    wrapped = art_classifier(model)

    def run(images: np.ndarray, labels: np.ndarray, size: int, effort: float) -> np.ndarray:
        attack = kind(wrapped, batch_size=size, verbose=False, **scaled(settings, effort))
        return attack.generate(images, np.eye(10, dtype=np.float32)[labels])

    return run
