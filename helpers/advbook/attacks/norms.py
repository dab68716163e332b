"""What a norm supplies to an attack: a random start, a step and a projection."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np

PIXELS = (1, 2, 3)  # the axes of one image in a batch
Budget = float | np.ndarray  # one for all images, or one for each


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each image to L2 length 1; zero stays zero. Tiny values do not underflow."""
    vectors = peak_one(vectors)
    return vectors / np.maximum(_lengths(vectors), 1)


def peak_one(vectors: np.ndarray) -> np.ndarray:
    """Scale each image so that its largest value is 1 or -1; zero stays zero."""
    largest = np.abs(vectors).max(axis=PIXELS, keepdims=True)
    return vectors / np.where(largest > 0, largest, 1)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ihwc,ihwc->i", vectors, vectors))[:, None, None, None]


def per_image(values: np.ndarray) -> np.ndarray:
    """Shape one number per image so that it broadcasts over a batch."""
    return values.astype(np.float32)[:, None, None, None]


def feasible(direction: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Drop the parts that clipping would undo. Most of a digit is black, so they are large."""
    blocked = ((images <= 0) & (direction < 0)) | ((images >= 1) & (direction > 0))
    return direction * ~blocked


def within(distances: np.ndarray, epsilon: Budget) -> np.ndarray:
    """Say which distances are at most the budget, but for the rounding of floats."""
    return distances <= np.ravel(epsilon) * (1 + 1e-6) + 2e-7


class Norm(ABC):
    title: str
    order: float
    dual: float  # a step of size 1 gains at most the gradient's norm of this order
    travel: float  # how many strides the steps of a run add up to by default
    sparse = False  # its best perturbations change few values, and those by much

    @abstractmethod
    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw a random start, in strides. Under L2 and L-infinity it is uniform in the ball."""

    @abstractmethod
    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Return a step of one stride along the gradient."""

    @abstractmethod
    def _confine(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        """Do the work of `project`, but for its last clip."""

    def project(
        self, images: np.ndarray, originals: np.ndarray, epsilon: Budget | None
    ) -> np.ndarray:
        """Bring images back within `epsilon` of their originals, and into [0, 1]."""
        if epsilon is None:
            return images
        confined = self._confine(images, originals, epsilon)
        return np.clip(confined, 0, 1, out=confined)

    def stride(self, epsilon: Any) -> Any:
        """Return the step that can use the whole budget at once."""
        return epsilon

    def spread(self, epsilon: Any, image_shape: tuple[int, ...]) -> Any:
        """Return the root mean square change to a value, when an attack uses the whole budget."""
        return epsilon / math.prod(image_shape) ** (1 / self.order)

    def size(self, change: np.ndarray) -> np.ndarray:
        """Return the norm of each image."""
        flat = change.reshape(len(change), math.prod(change.shape[1:]))
        return np.linalg.norm(flat, self.order, axis=1)

    def holds(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        """Say which images are within the budget."""
        return within(self.size(images - originals), epsilon)

    def to_8_bits(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        """Round images in the budget to whole levels, and keep them in it if that can be done."""
        rounded, budgets = _rounded(images), np.broadcast_to(np.ravel(epsilon), len(images))
        for share in (0.998, 0.99, 0.97, 0.9, 0.7, 0.5, 0.25, 0):
            over = ~self.holds(rounded, originals, budgets)
            if over.any():
                smaller = per_image(share * budgets[over])
                rounded[over] = _rounded(self.project(images[over], originals[over], smaller))
        return rounded


class LInfinity(Norm):
    title, order, dual = "L-infinity", math.inf, 1
    travel = 2.5  # enough to cross the box from any start

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return np.sign(gradient)

    def _confine(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        return np.minimum(np.maximum(images, originals - epsilon), originals + epsilon)

    def to_8_bits(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        rounded = _rounded(images)
        over = np.abs(rounded - originals) > epsilon + 1e-7
        return _rounded(rounded - over * np.sign(rounded - originals) / 255)


class L2(Norm):
    title, order, dual = "L2", 2, 2
    travel = 10.0  # on the sphere, most of each step is lost to the projection

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # Drop two coordinates from a uniform point on a sphere, and it is uniform in the ball.
        points = rng.standard_normal((shape[0], math.prod(shape[1:]) + 2), np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points[:, 2:].reshape(shape)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return unit(gradient)

    def _confine(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        change = np.clip(images, 0, 1) - originals  # first, so that no budget is spent outside
        return originals + change * np.minimum(epsilon / np.maximum(_lengths(change), 1e-30), 1.0)


class _Sparse(Norm):
    dual, sparse = math.inf, True
    travel = 40.0  # only the values with the steepest slopes move by a whole step

    def start(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return peak_one(gradient)

    def stride(self, epsilon: Any) -> Any:
        return np.minimum(epsilon, 1, dtype=np.float32)


class L1(_Sparse):
    title, order = "L1", 1

    def spread(self, epsilon: Any, image_shape: tuple[int, ...]) -> Any:
        return (epsilon * self.stride(epsilon) / math.prod(image_shape)) ** 0.5

    def _confine(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        """Lower every change by one threshold, found by bisection, and cut it off at 0 or 1."""
        change = images - originals
        wanted, room = np.abs(change), np.abs(np.clip(images, 0, 1) - originals)
        kept = np.empty_like(room)

        def total(threshold: np.ndarray) -> np.ndarray:
            np.subtract(wanted, threshold, out=kept)
            np.minimum(np.clip(kept, 0, np.inf, out=kept), room, out=kept)
            return np.einsum("ihwc->i", kept)[:, None, None, None]

        high = wanted.max(axis=PIXELS, keepdims=True)
        low = np.zeros_like(high)
        for _ in range(12):
            middle = (low + high) / 2
            over = total(middle) > epsilon
            low, high = np.where(over, middle, low), np.where(over, high, middle)
        kept *= np.minimum(epsilon / np.maximum(total(low), 1e-30), 1)
        return originals + np.copysign(kept, change)


class L0(_Sparse):
    """Counts the pixels that change, in any channel."""

    title, order = "L0", 0

    def spread(self, epsilon: Any, image_shape: tuple[int, ...]) -> Any:
        return (epsilon / math.prod(image_shape[:2])) ** 0.5

    def size(self, change: np.ndarray) -> np.ndarray:
        return change.any(axis=3).sum(axis=(1, 2))

    def _confine(self, images: np.ndarray, originals: np.ndarray, epsilon: Budget) -> np.ndarray:
        """Keep the pixels that bring the result nearest to `images`."""
        count, pixels = len(images), math.prod(images.shape[1:3])
        clipped = np.clip(images, 0, 1)
        gains = np.einsum("ihwc,ihwc->ihw", clipped - originals, 2 * images - clipped - originals)
        gains = gains.reshape(count, pixels)
        allowed = np.minimum(np.broadcast_to(np.ravel(epsilon), count), pixels).astype(int)
        ranked = np.concatenate([np.zeros((count, 1), gains.dtype), np.sort(gains)], axis=1)
        first_out = ranked[np.arange(count), -allowed - 1, None]
        kept = gains > first_out
        if (spare := allowed - kept.sum(axis=1)).any():  # black pixels often tie
            tied = gains == first_out
            kept |= tied & (tied.cumsum(axis=1, dtype=np.int32) <= spare[:, None])
        return np.where(kept.reshape(*images.shape[:3], 1), clipped, originals)


def _rounded(images: np.ndarray) -> np.ndarray:
    return np.round(255 * images).astype(np.float32) / np.float32(255)


NORMS = {"linf": LInfinity(), "l2": L2(), "l1": L1(), "l0": L0()}


def as_norm(name: str, known: Collection[str] = ("linf", "l2")) -> Norm:
    """Return the norm of this name, if it is one that the caller knows."""
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"norm must be {' or '.join(map(repr, known))}, not {name!r}.")
    return NORMS[name]
