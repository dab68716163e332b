"""Write an image pixel by pixel, each given those before it, for about one forward pass's work.

No kernel looks more than r columns to the right for each row up. So the pixels that share the
time (r + 1) * row + column do not see each other, and are decoded together as a wavefront. Each
convolution keeps its inputs at the last few wavefronts, and computes nothing twice.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from advbook.batching import batches
from advbook.inputs import as_count
from advbook.models.mixture import TOP, Mixture

# (the next channel's distribution, the caller's value at that place) -> a level
Rule = Callable[[Mixture, Any], Any]


class Wavefronts:
    """The schedule. Row i is decoded in lane i % lanes, which is free again when the row ends."""

    def __init__(self, height: int, width: int, radius: int) -> None:
        self.lag = radius + 1
        self.lanes = min(math.ceil(width / self.lag), height)
        self.rows, self.columns = np.indices((height, width))
        self.times = self.lag * self.rows + self.columns
        self.steps = int(self.times.max()) + 1

    def table(self, values: np.ndarray) -> np.ndarray:
        """Arrange one entry per pixel by step and lane. What an idle lane computes is not read."""
        table = np.zeros((self.steps, self.lanes, *values.shape[2:]), np.int32)
        table[self.times, self.rows % self.lanes] = values
        return table

    def sources(self, taps: tuple[tuple[int, int], ...]) -> tuple[np.ndarray, int]:
        """Return the slots where each pixel finds its taps in a cache, and the cache's depth.

        The input of step t is kept in block t % depth. One more block stays zero, as padding.
        """
        down, right = np.array(taps).T
        ages = -(self.lag * down + right)
        ages -= ages.min()  # a layer that cannot see the centre is handed the last wavefront
        depth = int(ages.max()) + 1
        rows, columns = self.rows[..., None] + down, self.columns[..., None] + right
        inside = (rows >= 0) & (columns >= 0) & (columns < self.rows.shape[1])
        blocks = np.where(inside, (self.times[..., None] - ages) % depth, depth)
        return self.table(blocks * self.lanes + rows % self.lanes), depth


class Decoder(keras.Model):
    """Maps an array of the image's shape to the levels that `rule` picks under a `PixelCNN`."""

    def __init__(self, pixelcnn: Any, rule: Rule) -> None:
        super().__init__(name="decoder", dtype=pixelcnn.dtype)
        self.pixelcnn, self.rule, self.built = pixelcnn, rule, True
        self.jit_compile = True  # XLA updates the caches in place, and fuses the small steps

    def run(self, given: np.ndarray, batch_size: int, description: str) -> np.ndarray:
        """Return float32 images in [0, 1].

        XLA takes seconds to compile for each size of batch, so a call uses just one of a few sizes:
        the largest that needs little padding.
        """
        images, largest = np.zeros(given.shape, np.float32), as_count("batch_size", batch_size)
        sizes = [n for n in (largest, 512, 64, 8, 1) if n <= largest]
        size = next(n for n in sizes if -len(given) % n <= max(len(given) / 3, 5))
        for rows in batches(len(given), size, description):
            padded = np.resize(given[rows].astype(self.dtype), (size, *given.shape[1:]))
            images[rows] = self.predict_on_batch(padded)[: len(given[rows])]
        return images / TOP

    def call(self, given: Any) -> Any:
        network, count = self.pixelcnn, ops.shape(given)[0]
        height, width, channels = network.image_shape
        plan = Wavefronts(height, width, network.first.radius)
        layers = [network.first, *network.convolutions]
        slots, depths = {}, {}
        for taps in {layer.taps for layer in layers}:
            slots[taps], depths[taps] = plan.sources(taps)
        # From here on, a wavefront is a matrix with one row for each lane and image.
        order = plan.table(plan.rows * width + plan.columns)
        given = ops.transpose(ops.reshape(given, (count, -1, channels)), (1, 0, 2))
        given = ops.reshape(ops.take(given, order, axis=0), (plan.steps, -1, channels))
        places = ops.take(ops.reshape(network.places, (height * width, -1)), order, axis=0)

        def step(time: Any, state: Any) -> Any:
            decoded, latest, caches = state
            rows = {
                taps: ops.take(table, time, axis=0)[:, None] * count + ops.arange(count)[:, None]
                for taps, table in slots.items()
            }
            updated: list[Any] = []

            def convolve(layer: Any, values: Any) -> Any:
                block = [[time % depths[layer.taps]]]
                updated.append(ops.scatter_update(caches[len(updated)], block, values[None]))
                taps, inputs, outputs = layer.kernel.shape
                patches = ops.take(ops.reshape(updated[-1], (-1, inputs)), rows[layer.taps], axis=0)
                kernel = ops.reshape(layer.kernel, (taps * inputs, outputs))
                return ops.matmul(ops.reshape(patches, (-1, taps * inputs)), kernel) + layer.bias

            here = ops.repeat(ops.take(places, time, axis=0), count, axis=0)
            mixture = Mixture.read(network.stream(latest / TOP, here, convolve), channels)
            levels = []
            for value in ops.unstack(ops.take(given, time, axis=0), channels, axis=-1):
                levels.append(self.rule(mixture, value))
                mixture = mixture.given(levels[-1])
            latest = ops.stack(levels, axis=-1)
            return ops.scatter_update(decoded, [[time]], latest[None]), latest, updated

        caches = [
            ops.zeros((depths[one.taps] + 1, plan.lanes * count, one.kernel.shape[1]), self.dtype)
            for one in layers
        ]
        decoded = ops.fori_loop(0, plan.steps, step, (ops.zeros_like(given), given[0], caches))[0]
        where = plan.times * plan.lanes + plan.rows % plan.lanes
        decoded = ops.take(ops.reshape(decoded, (-1, count, channels)), where, axis=0)
        return ops.transpose(decoded, (2, 0, 1, 3))
