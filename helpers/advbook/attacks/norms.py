"""What a norm supplies to an attack: a random start, a step and a projection."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

PIXELS = (1, 2, 3)  # the axes of one image in a batch


def unit(vectors: tf.Tensor) -> tf.Tensor:
    """Scale each image to L2 length 1; zero stays zero. Tiny values do not underflow."""
    largest = tf.reduce_max(tf.abs(vectors), PIXELS, keepdims=True)
    vectors = vectors / tf.where(largest > 0, largest, 1.0)
    length = tf.sqrt(tf.reduce_sum(tf.square(vectors), PIXELS, keepdims=True))
    return vectors / tf.maximum(length, 1.0)


def per_image(values: np.ndarray) -> np.ndarray:
    """Shape one number per image so that it broadcasts over a batch."""
    return values.astype(np.float32)[:, None, None, None]


def feasible(direction: Any, images: Any, xp: Any = np) -> Any:
    """Drop the parts that clipping would undo. Most of a digit is black, so they are large."""
    blocked = ((images <= 0) & (direction < 0)) | ((images >= 1) & (direction > 0))
    return xp.where(blocked, 0.0, direction)


class Norm(ABC):
    order: float
    dual: int  # a step of size 1 gains at most the gradient's norm of this order
    travel: float  # how many budgets the steps of a run add up to by default

    @abstractmethod
    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw perturbations uniformly from the unit ball."""

    @abstractmethod
    def step(self, gradient: tf.Tensor) -> tf.Tensor:
        """Return the step of size 1 that gains most along the gradient."""

    @abstractmethod
    def shrink(self, perturbation: Any, epsilon: Any, xp: Any) -> Any:
        """Return the nearest perturbation within the budget. `xp` is NumPy, or `keras.ops`."""

    def project(self, images: Any, originals: Any, epsilon: Any, xp: Any = ops) -> Any:
        """Bring images back within `epsilon` of their originals, and into [0, 1]."""
        images = xp.clip(images, 0.0, 1.0)  # first, so that no budget is spent outside
        return xp.clip(originals + self.shrink(images - originals, epsilon, xp), 0.0, 1.0)

    def confine(self, images: np.ndarray, originals: np.ndarray, epsilon: Any) -> np.ndarray:
        """`project` for arrays, with one budget, one for each image, or None."""
        return images if epsilon is None else self.project(images, originals, epsilon, np)

    def size(self, change: np.ndarray) -> np.ndarray:
        """Return the norm of each image."""
        flat = change.reshape(len(change), math.prod(change.shape[1:]))
        return np.linalg.norm(flat, self.order, axis=1)


class LInfinity(Norm):
    order, dual = math.inf, 1
    travel = 2.5  # enough to cross the box from any start

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def step(self, gradient: tf.Tensor) -> tf.Tensor:
        return tf.sign(gradient)

    def shrink(self, perturbation: Any, epsilon: Any, xp: Any) -> Any:
        return xp.clip(perturbation, -epsilon, epsilon)


class L2(Norm):
    order = dual = 2
    travel = 10.0  # on the sphere, most of each step is lost to the projection

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # Drop two coordinates from a uniform point on a sphere, and it is uniform in the ball.
        points = rng.standard_normal((shape[0], math.prod(shape[1:]) + 2), np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points[:, 2:].reshape(shape)

    def step(self, gradient: tf.Tensor) -> tf.Tensor:
        return unit(gradient)

    def shrink(self, perturbation: Any, epsilon: Any, xp: Any) -> Any:
        length = xp.sqrt(xp.sum(xp.square(perturbation), PIXELS, keepdims=True))
        return perturbation * xp.minimum(epsilon / xp.maximum(length, 1e-30), 1.0)


_NORMS = {"linf": LInfinity(), "l2": L2()}


def as_norm(name: str) -> Norm:
    """Return the norm of this name."""
    if name not in _NORMS:
        raise ValueError(f"norm must be 'linf' or 'l2', not {name!r}.")
    return _NORMS[name]
