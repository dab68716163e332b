"""What a norm supplies to an attack: a random start, a step and a projection."""

import math
from abc import ABC, abstractmethod

import numpy as np

PIXELS = (1, 2, 3)  # the axes of one image in a batch
Budget = float | np.ndarray  # one for all images, or one for each


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each image to L2 length 1; zero stays zero. Tiny values do not underflow."""
    largest = np.abs(vectors).max(axis=PIXELS, keepdims=True)
    vectors = vectors / np.where(largest > 0, largest, 1)
    length = np.sqrt(np.square(vectors).sum(axis=PIXELS, keepdims=True))
    return vectors / np.maximum(length, 1)


def per_image(values: np.ndarray) -> np.ndarray:
    """Shape one number per image so that it broadcasts over a batch."""
    return values.astype(np.float32)[:, None, None, None]


def feasible(direction: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Drop the parts that clipping would undo. Most of a digit is black, so they are large."""
    blocked = ((images <= 0) & (direction < 0)) | ((images >= 1) & (direction > 0))
    return np.where(blocked, 0.0, direction)


class Norm(ABC):
    order: float
    dual: int  # a step of size 1 gains at most the gradient's norm of this order
    travel: float  # how many budgets the steps of a run add up to by default

    @abstractmethod
    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw perturbations uniformly from the unit ball."""

    @abstractmethod
    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the step of size 1 that gains most along the gradient."""

    @abstractmethod
    def shrink(self, perturbation: np.ndarray, epsilon: Budget) -> np.ndarray:
        """Return the nearest perturbation within the budget."""

    def project(
        self, images: np.ndarray, originals: np.ndarray, epsilon: Budget | None
    ) -> np.ndarray:
        """Bring images back within `epsilon` of their originals, and into [0, 1]."""
        if epsilon is None:
            return images
        change = np.clip(images, 0, 1) - originals  # first, so that no budget is spent outside
        return np.clip(originals + self.shrink(change, epsilon), 0, 1)

    def spread(self, epsilon: float, image_shape: tuple[int, ...]) -> float:
        """Return the change to each value, if the budget is spread evenly."""
        return epsilon / math.prod(image_shape) ** (1 / self.order)

    def size(self, change: np.ndarray) -> np.ndarray:
        """Return the norm of each image."""
        flat = change.reshape(len(change), math.prod(change.shape[1:]))
        return np.linalg.norm(flat, self.order, axis=1)


class LInfinity(Norm):
    order, dual = math.inf, 1
    travel = 2.5  # enough to cross the box from any start

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return np.sign(gradient)

    def shrink(self, perturbation: np.ndarray, epsilon: Budget) -> np.ndarray:
        return np.clip(perturbation, -epsilon, epsilon)


class L2(Norm):
    order = dual = 2
    travel = 10.0  # on the sphere, most of each step is lost to the projection

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # Drop two coordinates from a uniform point on a sphere, and it is uniform in the ball.
        points = rng.standard_normal((shape[0], math.prod(shape[1:]) + 2), np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points[:, 2:].reshape(shape)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return unit(gradient)

    def shrink(self, perturbation: np.ndarray, epsilon: Budget) -> np.ndarray:
        length = np.sqrt(np.sum(np.square(perturbation), PIXELS, keepdims=True))
        return perturbation * np.minimum(epsilon / np.maximum(length, 1e-30), 1.0)


_NORMS = {"linf": LInfinity(), "l2": L2()}


def as_norm(name: str) -> Norm:
    """Return the norm of this name."""
    if name not in _NORMS:
        raise ValueError(f"norm must be 'linf' or 'l2', not {name!r}.")
    return _NORMS[name]
