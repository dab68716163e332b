"""Read a model's answers, whether they are logits, probabilities, a lone score or class numbers."""

from enum import Enum, auto
from typing import Any

import numpy as np

_TINY = np.finfo(np.float32).tiny


class Form(Enum):
    """What a model returns for each image."""

    LOGITS = auto()
    PROBABILITIES = auto()
    LONE_LOGIT = auto()  # of class 1 against class 0
    LONE_PROBABILITY = auto()
    CLASS_NUMBER = auto()

    @classmethod
    def of(cls, answers: np.ndarray, slack: float = 0.01) -> "Form":
        """Recognise the form from some answers. Probabilities sum to 1, to within `slack`."""
        if answers.shape[1] > 1:
            sums_to_one = (answers >= 0).all() and np.allclose(answers.sum(axis=1), 1, atol=slack)
            return cls.PROBABILITIES if sums_to_one else cls.LOGITS
        whole = (answers == np.round(answers)).all() and answers.min() >= -1
        if answers.dtype.kind != "f" or (whole and answers.max() > 1):
            return cls.CLASS_NUMBER
        if answers.min() >= 0 and answers.max() <= 1:
            return cls.LONE_PROBABILITY
        return cls.LONE_LOGIT

    def logits(self, answers: Any, xp: Any = np) -> Any:
        """Return a logit for each class. `xp` is NumPy, or `keras.ops`.

        Logarithms cannot recover a probability that has underflowed to 0, or its gradient.
        """
        if self is Form.CLASS_NUMBER:
            raise ValueError(
                "This needs scores, and the model returns class numbers. Those are enough for "
                "attacks.hop_skip_jump, attacks.substitute and evaluation.audit."
            )
        if self is Form.PROBABILITIES:
            return xp.log(xp.maximum(answers, _TINY))
        if self is Form.LONE_PROBABILITY:
            return Form.PROBABILITIES.logits(xp.concatenate([1 - answers, answers], 1), xp)
        if self is Form.LONE_LOGIT:
            return xp.concatenate([xp.zeros_like(answers), answers], 1)
        return answers

    def decisions(self, answers: np.ndarray) -> np.ndarray:
        """Return the classes that these answers name."""
        if self is Form.CLASS_NUMBER:
            return answers[:, 0].astype(np.int64)
        if answers.shape[1] > 1:
            return answers.argmax(axis=1)
        score = answers[:, 0]
        if self is Form.LONE_LOGIT:
            return (score > 0).astype(np.int64)
        # What looked like probabilities of 0 and 1 may turn out to be class numbers.
        return np.where(score == np.round(score), score, score > 0.5).astype(np.int64)


def as_answers(outputs: Any, count: int) -> np.ndarray:
    """Return a model's outputs for `count` images, with one row for each."""
    answers = np.asarray(outputs)
    if answers.dtype.name == "bfloat16":  # which NumPy does not count as a float
        answers = answers.astype(np.float32)
    if count == 1 and answers.ndim < 2:  # `squeeze` has dropped the batch's axis
        answers = answers.reshape(1, -1)
    long_axes = sum(size > 1 for size in answers.shape[1:])
    if answers.dtype.kind not in "buif" or answers.shape[:1] != (count,) or long_axes > 1:
        raise ValueError(
            f"For {count} images the model must return {count} class numbers or rows of scores, "
            f"not {answers.dtype} of shape {answers.shape}."
        )
    return checked(answers.reshape(count, -1))


def checked(outputs: np.ndarray) -> np.ndarray:
    """Return a model's outputs, unless they hold NaN, which every comparison would pass over."""
    if np.isnan(outputs).any():
        raise ValueError("The model returns NaN. Check its weights and its normalisation.")
    return outputs
