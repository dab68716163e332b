"""A function of NumPy arrays, whose gradient can only be estimated by finite differences."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from advbook.batching import fitting_batch
from advbook.victims.bridge import Backward, BridgedAdapter
from advbook.victims.scores import as_answers

MOST_CELLS = 4096  # the queries that one gradient may cost
_STEP = 8 / 255  # whole levels, so that rounding to 8 bits does not disturb a difference


class NumPyAdapter(BridgedAdapter):
    """Each gradient costs a query for each value of the image, or each cell of a large one."""

    black_box = True

    def __init__(self, function: Callable[[np.ndarray], Any], batch_size: int | None) -> None:
        self.function, self.batch_size = function, batch_size

    def answer(self, images: np.ndarray) -> np.ndarray:
        return np.asarray(self.function(images.copy()))  # which it may write to

    def forward(self, images: np.ndarray) -> tuple[np.ndarray, Backward]:
        images, grid = images.copy(), cells(images.shape[1:])
        outputs = as_answers(self.answer(images), len(images))
        size = fitting_batch(images, self.batch_size)

        @cache
        def jacobian(row: int) -> np.ndarray:
            steps = _STEP * inwards(images[row], grid)
            moved = ask_each_cell(self.answer, images[row], grid, steps, size)
            with np.errstate(invalid="ignore"):  # a masked class is -inf on both sides
                change = moved.astype(float) - outputs[row]
            return np.nan_to_num(change / steps[:, None], posinf=0, neginf=0)

        def backward(upstream: np.ndarray) -> np.ndarray:
            by_cell = np.array([jacobian(row) @ weights for row, weights in enumerate(upstream)])
            return (by_cell / np.bincount(grid.ravel()))[:, grid].astype(np.float32)

        return outputs, backward


def cells(image_shape: tuple[int, ...]) -> np.ndarray:
    """Number an image's values. If there are too many, each square of them shares a number."""
    height, width, channels = image_shape
    side = 1
    while math.ceil(height / side) * math.ceil(width / side) > max(MOST_CELLS // channels, 1):
        side += 1
    row, column, channel = np.indices(image_shape)
    return (row // side * math.ceil(width / side) + column // side) * channels + channel


def inwards(image: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return 1 for each dark cell and -1 for each bright one: the way in which it has room."""
    return np.where(np.bincount(grid.ravel(), image.ravel() - 0.5) < 0, 1.0, -1.0)


def ask_each_cell(
    ask: Callable[[np.ndarray], np.ndarray],
    image: np.ndarray,
    grid: np.ndarray,
    steps: np.ndarray,
    batch_size: int,
) -> np.ndarray:
    """Move one cell at a time by its step, and return a row of answers for each that moves."""
    moved = np.clip(image + steps[grid], 0, 1).astype(np.float32)
    chosen, answers = np.flatnonzero(steps), []
    for part in np.array_split(chosen, -(-len(chosen) // batch_size)):
        batch = np.repeat(image[None], len(part), axis=0)
        place = np.nonzero(np.isin(grid, part))
        batch[np.searchsorted(part, grid[place]), *place] = moved[place]
        answers.append(as_answers(ask(batch), len(part)))
    return np.concatenate(answers)
