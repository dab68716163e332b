"""Write an image pixel by pixel, each given those before it, for one forward pass's work at most.

No kernel looks more than r columns to the right for each row up. So the pixels that share the
time (r + 1) * row + column do not see each other, and are decoded together as a wavefront. Each
convolution keeps its inputs, and computes nothing twice.

A search sends the same image again and again with a small change. So a decoder can start from the
most alike of the images that it has just decoded, and redo only the pixels that a change reaches.
"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numba
import numpy as np

from advbook.batching import batches
from advbook.inputs import as_count
from advbook.models import decoding_loops as loops
from advbook.models.arithmetic import padded, tiled
from advbook.models.mixture import TOP, offsets

_GROUP = 8  # images whose wavefronts share a pass over the weights
_MEMORY = 2**29  # the most bytes of features that a decoder keeps
_UNLIKE = -1  # differs from every given value, so that all pixels are stale


class Wavefronts:
    """The schedule. Row i is decoded in lane i % lanes, which is free again when the row ends."""

    def __init__(self, height: int, width: int, radius: int) -> None:
        self.lag = radius + 1
        self.lanes = min(math.ceil(width / self.lag), height)
        self.rows, self.columns = np.indices((height, width))
        self.times = self.lag * self.rows + self.columns
        self.steps = int(self.times.max()) + 1

    def table(self) -> np.ndarray:
        """Return the pixel of each step and lane. An idle lane has the one past the last."""
        table = np.full((self.steps, self.lanes), self.times.size, np.int32)
        table[self.times, self.rows % self.lanes] = self.rows * self.rows.shape[1] + self.columns
        return table

    def neighbours(self, moves: Any) -> np.ndarray:
        """Return where (down, right) `moves` lead from each pixel. Outside is one past the last."""
        (height, width), (down, right) = self.rows.shape, np.array([*moves]).T
        rows, columns = self.rows.reshape(-1, 1) + down, self.columns.reshape(-1, 1) + right
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return np.where(inside, rows * width + columns, height * width).astype(np.int32)


class Decoder:
    """Picks each value under a `PixelCNN`, with the weights that it has now.

    With a `radius`, the pick is the likeliest level within that of a given level. Without one, it
    is the level at a given share of the distribution. What was decoded before changes the time
    that an image takes, and never its result.
    """

    def __init__(self, pixelcnn: Any, radius: int = loops.DRAW) -> None:
        self.network, self.radius = _network(pixelcnn), radius
        self.channels, self.lock = pixelcnn.image_shape[2], threading.Lock()
        self._forget(0)

    def run(self, given: np.ndarray, batch_size: int, description: str) -> np.ndarray:
        """Return float32 images in [0, 1]."""
        places = self.network.places
        flat = given.reshape(len(given), len(places), self.channels).astype(places.dtype)
        fitting = _MEMORY // (2 * len(self.network.blocks) * places.nbytes)
        size = min(as_count("batch_size", batch_size), max(fitting, 1))
        levels = np.zeros(flat.shape, np.float32)
        with self.lock:
            if len(self.recent) < (needed := 2 * min(size, len(given))):
                self._forget(needed)  # room for each image of a batch, and for its parent
            for rows in batches(len(given), size, description):
                levels[rows] = self._decode(flat[rows])
        return levels.reshape(given.shape) / TOP

    def _forget(self, slots: int) -> None:
        (pixels, width), kind = self.network.places.shape, self.network.places.dtype
        self.recent = np.arange(slots)  # from the one that was used last
        self.given = np.full((slots, pixels, self.channels), _UNLIKE, kind)
        self.drafts = loops.Drafts(
            np.zeros(self.given.shape, np.uint8),
            np.zeros((slots, len(self.network.blocks), pixels + 1, width), kind),
        )

    def _decode(self, given: np.ndarray) -> np.ndarray:
        """Copy each image's most alike draft, its parent, over one of the oldest, and mend it."""
        recent = self.recent
        unlike = loops.differences(*(each.reshape(len(each), -1) for each in (given, self.given)))
        parents = recent[unlike[:, recent].argmin(axis=1)]
        is_parent = np.isin(recent, parents)
        older, slots = np.split(recent[~is_parent], [-len(given)])
        self.recent = np.concatenate([slots, recent[is_parent], older])
        stale = np.pad((given != self.given[parents]).any(axis=2), [(0, 0), (0, 1)])

        def mend(rows: np.ndarray) -> None:
            for array, row in product(self.drafts, rows):
                array[slots[row]] = array[parents[row]]
            loops.decode(
                self.network, self.drafts, slots[rows], given[rows], stale[rows], self.radius
            )

        threads = min(numba.config.NUMBA_NUM_THREADS, len(given))  # type: ignore[attr-defined]
        groups = np.array_split(np.arange(len(given)), max(len(given) // _GROUP, threads))
        self.given[slots] = _UNLIKE  # until they are whole, in case of an interrupt
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(mend, groups))
        self.given[slots] = given
        return self.drafts.levels[slots]


def _network(pixelcnn: Any) -> loops.Network:
    """Copy the weights into the form that the loops read."""
    height, width, channels = pixelcnn.image_shape
    first, convolutions, last = pixelcnn.first, pixelcnn.convolutions, pixelcnn.last
    plan, field = Wavefronts(height, width, first.radius), set(first.taps)
    for layer in convolutions:
        field = {(a + c, b + d) for a, b in field for c, d in layer.taps}

    def read(layer: Any) -> tuple[np.ndarray, np.ndarray]:
        kernel = layer.kernel.numpy()
        return padded(kernel, -2), layer.bias.numpy()

    def halves(kernel: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        return [*map(tiled, np.split(kernel, 2, axis=-1), np.split(bias, 2))]

    kernel, bias = read(last)
    return loops.Network(
        tiled(first.kernel.numpy(), first.bias.numpy()),
        padded(pixelcnn.places.numpy().reshape(height * width, -1), 1),
        np.array([halves(*read(layer)) for layer in convolutions]),
        np.array([tiled(*read(layer)) for layer in pixelcnn.projections]),
        tiled(kernel, bias + offsets(channels, pixelcnn.components).astype(bias.dtype)),
        len(bias),
        pixelcnn.components,
        plan.neighbours(first.taps),
        plan.neighbours(convolutions[0].taps),
        plan.neighbours((-down, -right) for down, right in field),
        plan.table(),
    )
