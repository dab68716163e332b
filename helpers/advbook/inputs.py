"""The one place where a caller's images, labels and settings are checked and converted."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def as_images(images: ArrayLike) -> np.ndarray:
    """Return a new float32 array in [0, 1] of shape (count, height, width, channels).

    Integers are read as levels from 0 to 255. A single image becomes a batch of one, and a
    batch with no channel axis is greyscale.
    """
    array = np.asarray(images)
    if array.dtype.kind not in "buif":
        raise ValueError(f"images must be an array of numbers, not of {array.dtype}.")
    if array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3)):
        array = array[None]
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim != 4:
        raise ValueError(
            f"images must have shape (count, height, width, channels), not {array.shape}."
        )
    if array.shape[1] in (1, 3) and array.shape[3] > 4:
        raise ValueError(
            f"images of shape {array.shape} seem to have their channels first. Pass "
            "images.transpose(0, 2, 3, 1), also to a PyTorch model, which is handed them first."
        )
    if array.size == 0:
        return array.astype(np.float32)

    low, high = float(array.min()), float(array.max())
    span = f"images run from {low:.9g} to {high:.9g}"
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError("images hold NaN or infinity. Look for a division by zero upstream.")
    if array.dtype.kind in "ui":
        if low < 0 or high > 255:
            raise ValueError(f"Integer {span}, not within 0 to 255. Pass floats in [0, 1].")
        if high == 1 and array.dtype != np.uint8:
            raise ValueError(f"Integer {span}, so 1 may be white or 1/255. Pass floats in [0, 1].")
        return array.astype(np.float32) / np.float32(255)
    if low < -0.01:
        raise ValueError(
            f"{span}, so they look normalised. Pass pixels in [0, 1], and move the "
            "normalisation into the model (keras.layers.Normalization or Rescaling)."
        )
    if high > 1.5:
        raise ValueError(f"{span}, not within [0, 1]. If they are on 0 to 255, divide by 255.")
    if low < 0 or high > 1:
        raise ValueError(f"{span}, just outside [0, 1]. If resizing did that, clip them first.")
    return array.astype(np.float32)


def as_labels(labels: ArrayLike, count: int, classes: int | None = None) -> np.ndarray:
    """Return `count` int64 class numbers, from a vector, a column or one-hot rows.

    `classes` is None for a model that does not tell how many it has.
    """
    array = np.atleast_1d(np.asarray(labels))
    if array.dtype.kind not in "buif":
        raise ValueError(f"labels must be class numbers, not {array.dtype}.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2:
        one_hot = np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()
        classes = classes or array.shape[1]
        if array.shape[1] != classes or not one_hot:
            raise ValueError(
                f"labels of shape {array.shape} must be one-hot over the model's {classes} "
                "classes. For probabilities, pass labels.argmax(axis=1)."
            )
        array = array.argmax(axis=1)
    if array.shape != (count,):
        raise ValueError(f"There are {count} images but labels has shape {array.shape}.")
    wrong = array[~((array == np.round(array)) & (array >= 0) & (array < (classes or 2**62)))]
    if wrong.size:
        span = f"0 to {classes - 1}" if classes else "which are whole numbers from 0"
        raise ValueError(f"Label {wrong[0]} is not one of the model's classes, {span}.")
    return array.astype(np.int64)


def as_number(name: str, value: object, *, positive: bool = False) -> float:
    """Return a finite float that is at least 0, or above 0 if `positive`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > 0 if positive else number >= 0):
            return number
    bound = "above 0" if positive else "of at least 0"
    raise ValueError(f"{name} must be a finite number {bound}, not {value!r}.")


def as_share(name: str, value: object) -> float:
    """Return a float from 0 to 1."""
    if (share := as_number(name, value)) > 1:
        raise ValueError(f"{name} must be a share from 0 to 1, not {value!r}.")
    return share


def as_count(name: str, value: object, *, minimum: int = 1) -> int:
    """Return a whole number that is at least `minimum`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum:
        return int(value)
    raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def from_text(name: str, value: Any, kind: Any) -> Any:
    """Return a float that was given as "8/255", or an int as "1e2" or 100.0, as such.

    Any other value comes back as it is.
    """
    if kind in (int, float) and isinstance(value, str):
        try:
            above, slash, below = value.partition("/")
            value = int(value) if value.isdecimal() else float(above) / float(below if slash else 1)
        except (ValueError, ZeroDivisionError):
            example = "a number such as 0.03 or 8/255" if kind is float else "a whole number"
            raise ValueError(f"{name} must be {example}, not {value!r}.") from None
        value = float(value) if kind is float else value
    return int(value) if kind is int and isinstance(value, float) and value.is_integer() else value


def as_list(name: str, value: object) -> list[str]:
    """Return the items of a list, or of text such as "a, b" or "[1, 2]", each as text."""
    if isinstance(value, (list, tuple, np.ndarray)):
        return [str(item) for item in value]
    text = str(value).strip()
    text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    items = [item.strip() for item in text.split(",")] if text else []
    if "" in items:
        raise ValueError(f"{name} has an empty item between its commas: {value!r}.")
    return [item[1:-1] if item[0] + item[-1] in ("''", '""') else item for item in items]


def as_generator(seed: object) -> np.random.Generator:
    """Return the random generator of a whole-number seed."""
    return np.random.default_rng(as_count("seed", seed, minimum=0))


def as_epsilon(epsilon: object, norm: str) -> float:
    """Return the budget as a float, refusing an L-infinity budget on the 0 to 255 scale."""
    budget = as_number("epsilon", epsilon)
    if norm == "linf" and budget > 1:
        raise ValueError(
            f"An L-infinity epsilon of {budget:g} is more than the whole pixel range [0, 1]. "
            f"For {budget:g} grey levels, pass {budget:g}/255."
        )
    if norm == "l0" and not budget.is_integer():
        raise ValueError(f"An L0 epsilon is a whole number of pixels, not {budget:g}.")
    return budget
