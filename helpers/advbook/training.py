"""Training recipes for classifiers. They run on any Keras backend."""

from pathlib import Path
from typing import Any

import keras
from numpy.typing import ArrayLike

from advbook import models
from advbook.inputs import as_images, as_labels
from advbook.models import fitting


def train_classifier(
    model: keras.Model,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    epochs: int = 12,
    batch_size: int = 128,
    learning_rate: float = 2e-3,
    seed: int = 0,
    checkpoints: str | Path | None = None,
) -> fitting.History:
    """Train a classifier in place, with cross-entropy.

    With a `checkpoints` folder, an interrupted run resumes when it is started again from the
    same weights, data and settings.
    """
    pixels = as_images(images)
    logits = models.Logits(model, pixels.shape[1:])

    def loss(batch: Any, targets: Any, _: keras.random.SeedGenerator) -> Any:
        outputs = logits(batch, training=True)
        return keras.ops.sparse_categorical_crossentropy(targets, outputs, from_logits=True)

    return fitting.fit(
        model,
        loss,
        pixels,
        as_labels(labels, len(pixels), logits.classes),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        checkpoints=checkpoints,
    )
