"""PyTorch modules that take one batch size only, and those that hide their steps."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from advbook.victims.adapter import Function
from advbook.victims.bridge import Backward, bridge
from advbook.victims.pytorch import TorchAdapter
from advbook.victims.walk import Plan, Record


class FixedBatchAdapter(TorchAdapter):
    """Hands a module `size` images at a time, with repeats to fill the last batch."""

    def __init__(self, module: torch.nn.Module, size: int) -> None:
        super().__init__(module)
        self.size, self.vectorised = size, True

    def answer(self, images: np.ndarray) -> np.ndarray:
        parts = map(super().answer, images[self._batches(len(images))])
        return np.concatenate([part.reshape(self.size, -1) for part in parts])[: len(images)]

    def forward(self, images: np.ndarray) -> tuple[np.ndarray, Backward]:
        return self._search(self._call, images)

    def recorder(self, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], Record]:
        record_batch = super().recorder(image_shape)

        def record(images: np.ndarray) -> Record:
            batches = self._batches(len(images))
            records = [record_batch(batch) for batch in images[batches]]

            def joined(parts: list[np.ndarray]) -> np.ndarray:
                whole = np.concatenate(parts)
                return whole[: len(whole) * len(images) // batches.size]

            values = {key: joined([r.values[key] for r in records]) for key in records[0].values}
            outputs = joined([r.outputs.reshape(self.size, -1) for r in records])
            return Record(records[0].steps, values, outputs)

        return record

    def relaxed(self, image_shape: tuple[int, ...], plan: Plan) -> Function:
        return partial(bridge, partial(self._search, partial(self._relaxed, plan)))

    def _search(self, run: Function, images: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Run all the batches at once, which is many times faster for a small network."""
        if self.vectorised:
            try:
                mapped = torch.vmap(run, randomness="different")
                return self._forward(partial(self._rows, mapped), images)
            except RuntimeError:  # it branches on values, or writes to its buffers
                self.vectorised = False
        return self._forward(partial(self._rows, partial(_each, run)), images)

    def _batches(self, count: int) -> np.ndarray:
        """Return the images' numbers, with a row for each batch."""
        return np.resize(np.arange(count), (-(-count // self.size), self.size))

    def _rows(self, run: Function, pixels: torch.Tensor) -> torch.Tensor:
        batches = self._batches(len(pixels))
        return run(pixels[batches]).reshape(batches.size, -1)[: len(pixels)]


class TorchScriptAdapter(TorchAdapter):
    """TorchScript runs out of Python's sight, so the look inside is at a trace of it.

    A script that branches on its input has no trace. It is attacked from the outside only.
    """

    def recorder(self, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], Record]:
        return self._traced(image_shape).recorder(image_shape)

    def relaxed(self, image_shape: tuple[int, ...], plan: Plan) -> Function:
        return self._traced(image_shape).relaxed(image_shape, plan)

    def _traced(self, image_shape: tuple[int, ...]) -> FixedBatchAdapter:
        height, width, channels = image_shape
        size = 8 if height * width <= 64**2 else 2
        example = self._tensor(np.full((size, channels, height, width), 0.5))
        with torch.jit.optimized_execution(False):
            return FixedBatchAdapter(make_fx(self.module)(example), size)


def _each(run: Function, batches: torch.Tensor) -> torch.Tensor:
    return torch.stack([run(batch) for batch in batches])
