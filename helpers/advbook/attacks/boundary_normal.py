"""From decisions alone: measure the boundary's normal value by value, and jump along it.

Where the boundary is flat, that finds the best example in the budget. `flatness` tests whether it
is. Both need only `decide`, which maps a batch to classes, so no disguise of the scores matters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from advbook.attacks.norms import Norm, feasible, per_image
from advbook.batching import batches, fitting_batch
from advbook.victims.numpy_function import ask_each_cell, cells, inwards

Decide = Callable[[np.ndarray], np.ndarray]  # from images to classes, or -1 for a rejection

_PUSH = 16 / 255  # far enough that what is left of the way to the boundary hardly counts
_LEVELS = 6  # of a weight's size, which only an L2 budget needs
_DONORS = 32  # images to walk towards, and as many again of noise
_CHECKED = 128  # cells on which two normals are compared


class Crossing(NamedTuple):
    """Pairs of images on the two sides of a boundary, that differ by next to nothing."""

    inside: np.ndarray
    outside: np.ndarray
    classes: np.ndarray  # those outside


def bisect(
    decide: Decide, inside: np.ndarray, outside: np.ndarray, labels: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """Move each pair together, keeping one in its label's class and the other out of it."""
    for _ in range(16):
        middle = (inside + outside) / 2
        stays = per_image(decide(middle) == labels)
        inside, outside = np.where(stays, middle, inside), np.where(stays, outside, middle)
    return inside, outside


@dataclass(frozen=True)
class Surveyor:
    """Finds a model's boundaries, by walking from an image towards `donors` and towards noise."""

    decide: Decide
    donors: np.ndarray
    ball: Norm
    rng: np.random.Generator
    batch_size: int | None = None

    def attack(
        self, images: np.ndarray, labels: np.ndarray, epsilon: float, candidates: int
    ) -> np.ndarray:
        """Jump along the normal of each of the nearest boundaries, until one is crossed."""
        found = images.copy()
        for row in (batch.start for batch in batches(len(images), 1, "Boundary normals")):
            image, label = images[row : row + 1], labels[row]
            crossing = self.crossings(image, label)
            nearest = np.sort(np.unique(crossing.classes, return_index=True)[1])[:candidates]
            for index in nearest:
                normal = self._normal(crossing.inside[index], label, crossing.classes[index])
                step = epsilon * self.ball.step(feasible(normal[None], image))
                found[row] = self.ball.project(image + step, image, epsilon)[0]
                if self._ask(found[row : row + 1], label)[0] != label:
                    break
        return found

    def flatness(self, image: np.ndarray, label: int) -> list[float]:
        """For each class, return the share of signs on which its normals at two places agree."""
        crossing, grid, shares = self.crossings(image[None], label), cells(image.shape), []
        for other in np.unique(crossing.classes):
            places = crossing.inside[crossing.classes == other][:2]
            if len(places) < 2:
                continue
            steps = np.zeros(grid.max() + 1)
            steps[self.rng.permutation(len(steps))[:_CHECKED]] = _PUSH
            first, second = (
                (self._push(place, steps) == other).astype(int)
                - (self._push(place, -steps) == other)
                for place in places
            )
            if np.count_nonzero(first * second) >= 0.1 * len(first):
                shares.append(np.mean(first * second > 0) / np.mean(first * second != 0))
            else:
                shares.append(0.0)
        return shares

    def crossings(self, image: np.ndarray, label: int) -> Crossing:
        """Return where the ways to the donors leave the label's class, the nearest first."""
        noise = self.rng.random((_DONORS, *image.shape[1:]), np.float32).round()
        ends = np.concatenate([self.rng.permutation(self.donors)[:_DONORS], noise])
        ask = partial(self._ask, label=label)
        ends = ends[ask(ends) != label]
        inside, outside = bisect(ask, np.repeat(image, len(ends), axis=0), ends, label)

        # If the model rounds its input, many values step at once. So go on, value by value.
        order = np.arange(image.size).reshape(image.shape)
        low, high = np.zeros(len(ends)), np.full(len(ends), image.size)
        for _ in range(image.size.bit_length()):
            middle = (low + high) // 2
            stays = ask(np.where(order < per_image(middle), outside, inside)) == label
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        inside, outside = (np.where(order < per_image(n), outside, inside) for n in (low, high))
        ranks = np.argsort(self.ball.size(inside - image))
        return Crossing(inside[ranks], outside[ranks], ask(outside)[ranks])

    def _normal(self, place: np.ndarray, label: int, other: int) -> np.ndarray:
        """Push each cell in turn. Whether that crosses the boundary gives its weight's sign."""
        grid = cells(place.shape)
        ways = inwards(place, grid)
        answers = self._push(place, _PUSH * ways)
        if (strayed := (answers >= 0) & (answers != label) & (answers != other)).any():
            answers[strayed] = self._push(place, _PUSH / 8 * ways * strayed)
        signs = np.where(answers == other, ways, -ways)
        if self.ball.dual == 1:
            return signs[grid].astype(np.float32)

        # Back off in stages. The larger a weight, the further back its push still crosses.
        retreat = np.zeros(len(signs))
        some = self.rng.permutation(len(signs))[:32]
        retreat[some] = -2.5 * _PUSH * signs[some] / len(some)
        stages = (np.arange(_LEVELS) + 0.5) / _LEVELS
        sizes = sum(
            self._push(np.clip(place + stage * retreat[grid], 0, 1), _PUSH * signs) == other
            for stage in stages
        )
        return (sizes * signs)[grid].astype(np.float32)

    def _push(self, place: np.ndarray, steps: np.ndarray) -> np.ndarray:
        size = fitting_batch(place[None], self.batch_size)
        return ask_each_cell(
            self.decide, place.astype(np.float32), cells(place.shape), steps, size
        )[:, 0]

    def _ask(self, images: np.ndarray, label: int) -> np.ndarray:
        """Return classes. A rejection is no more use to the attacker than the label is."""
        parts = batches(len(images), fitting_batch(images, self.batch_size), "Querying")
        classes = np.concatenate([np.zeros(0, int), *(self.decide(images[rows]) for rows in parts)])
        return np.where(classes < 0, label, classes)
