"""A black box: any callable, asked in batches, with every query counted."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from advbook.attacks.network import as_network, require_untargeted
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_images, as_labels
from advbook.models import checked


class Oracle:
    """Wraps a model that can only be asked. Give it to a black-box attack, then read the counts.

    The model is a Keras model, or any callable that takes a float32 NumPy batch and returns
    logits, probabilities or class numbers. One image shown is one query.

    Attributes:
        queries: All queries so far.
        spent: For each image of the last attack, the queries that it took.
    """

    def __init__(self, model: Callable[[Any], Any]) -> None:
        self.model = model
        self.queries = 0
        self.spent = np.zeros(0, np.int64)

    def __call__(self, images: ArrayLike, batch_size: int | None = None) -> np.ndarray:
        """Return a row of logits for each image, or its class if that is all the model tells."""
        pixels = as_images(images)
        parts = batches(len(pixels), fitting_batch(pixels, batch_size), "Querying")
        answers = [self.ask(pixels[rows]) for rows in parts]
        return np.concatenate(answers) if answers else np.zeros(0, np.int64)

    def ask(self, images: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Answer one checked batch, and charge it to the attacked images in `rows`."""
        self.queries += len(images)
        if rows is not None:
            np.add.at(self.spent, rows, 1)
        if isinstance(self.model, keras.Model):
            return as_network(self.model, images.shape[1:]).logits(images)
        return _as_answers(self.model(images.copy()), len(images))


def _as_answers(outputs: ArrayLike, count: int) -> np.ndarray:
    answers = np.asarray(outputs)
    if answers.dtype.kind not in "buif" or answers.ndim not in (1, 2) or len(answers) != count:
        raise ValueError(
            f"For {count} images the model must return {count} class numbers or rows of scores, "
            f"not {answers.dtype} of shape {answers.shape}."
        )
    checked(answers)
    if answers.size == count:
        if (answers != np.round(answers)).any():
            raise ValueError("The model returns one score per image. Return one per class.")
        return answers.reshape(count).astype(np.int64)
    answers, floats = answers.astype(np.float64), np.finfo(np.float32)
    if (answers >= 0).all() and np.allclose(answers.sum(axis=1), 1, atol=0.2):  # maybe rounded
        answers = np.log(np.maximum(answers, floats.smallest_subnormal))
    # Log-probabilities may hold -inf, which stands for the lowest that float32 can tell apart.
    return np.nan_to_num(answers, neginf=np.log(floats.smallest_subnormal))


def decisions(answers: np.ndarray) -> np.ndarray:
    """Return the classes in an oracle's answers."""
    return answers.argmax(axis=1) if answers.ndim == 2 else answers


def as_oracle(model: Callable[[Any], Any]) -> Oracle:
    return model if isinstance(model, Oracle) else Oracle(model)


def consult(
    model: Callable[[Any], Any],
    pixels: np.ndarray,
    labels: ArrayLike | None,
    targeted: bool,
    batch_size: int,
) -> tuple[Oracle, np.ndarray, np.ndarray]:
    """Open a black-box attack with one query per image: return oracle, labels and answers."""
    if labels is None:
        require_untargeted(targeted)
    oracle = as_oracle(model)
    answers = oracle(pixels, batch_size)
    oracle.spent = np.ones(len(pixels), np.int64)
    classes = decisions(answers) if labels is None else as_labels(labels, *answers.shape)
    return oracle, classes, answers
