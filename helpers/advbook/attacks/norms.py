"""What a norm supplies to the gradient loop: a random start, a step and a projection."""

import math
from abc import ABC, abstractmethod

import numpy as np
import tensorflow as tf

PIXELS = (1, 2, 3)  # the axes of one image in a batch


def unit(vectors: tf.Tensor) -> tf.Tensor:
    """Scale each image to L2 length 1; zero stays zero. Tiny values do not underflow."""
    largest = tf.reduce_max(tf.abs(vectors), PIXELS, keepdims=True)
    vectors = vectors / tf.where(largest > 0, largest, 1.0)
    return vectors / tf.maximum(_length(vectors), 1.0)


def _length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), PIXELS, keepdims=True))


class Norm(ABC):
    order: float
    travel: float  # how many budgets the steps of a run add up to by default

    @abstractmethod
    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw perturbations uniformly from the unit ball."""

    @abstractmethod
    def step(self, gradient: tf.Tensor) -> tf.Tensor:
        """Return the step of size 1 that gains most along the gradient."""

    @abstractmethod
    def shrink(self, perturbation: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        """Return the nearest perturbation within the budget."""

    def project(self, images: tf.Tensor, originals: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        """Bring images back within `epsilon` of their originals, and into [0, 1]."""
        images = tf.clip_by_value(images, 0.0, 1.0)  # first, so that no budget is spent outside
        return tf.clip_by_value(originals + self.shrink(images - originals, epsilon), 0.0, 1.0)


class LInfinity(Norm):
    order = math.inf
    travel = 2.5  # enough to cross the box from any start

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def step(self, gradient: tf.Tensor) -> tf.Tensor:
        return tf.sign(gradient)

    def shrink(self, perturbation: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(perturbation, -epsilon, epsilon)


class L2(Norm):
    order = 2
    travel = 10.0  # on the sphere, most of each step is lost to the projection

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # Drop two coordinates from a uniform point on a sphere, and it is uniform in the ball.
        points = rng.standard_normal((shape[0], math.prod(shape[1:]) + 2), np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points[:, 2:].reshape(shape)

    def step(self, gradient: tf.Tensor) -> tf.Tensor:
        return unit(gradient)

    def shrink(self, perturbation: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        length = _length(perturbation)
        return perturbation * tf.where(length > epsilon, epsilon / length, 1.0)


_NORMS = {"linf": LInfinity(), "l2": L2()}


def as_norm(name: str) -> Norm:
    """Return the norm of this name."""
    if name not in _NORMS:
        raise ValueError(f"norm must be 'linf' or 'l2', not {name!r}.")
    return _NORMS[name]
