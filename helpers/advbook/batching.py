"""Work in batches, so that memory stays bounded, with a progress bar if it takes long."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops
from tqdm import tqdm

from advbook.inputs import as_count


def fitting_batch(images: np.ndarray, batch_size: int | None = None) -> int:
    """Return `batch_size`. By default that is 128, or fewer for large images: 10 at 224 x 224."""
    if batch_size is not None:
        return as_count("batch_size", batch_size)
    return min(max(2**19 // max(images.shape[1] * images.shape[2], 1), 1), 128)


def batches(count: int, batch_size: int, description: str) -> Iterator[slice]:
    """Yield slices that cover `count` items. A bar shows after five seconds, then clears."""
    batch_size = as_count("batch_size", batch_size)
    starts = range(0, count, batch_size)
    # Nested bars share one line, since a notebook cannot move the cursor up.
    for start in tqdm(starts, description, unit="batch", delay=5, leave=False, position=0):
        yield slice(start, start + batch_size)


def in_batches(function: Callable[..., np.ndarray], size: int, *arrays: np.ndarray) -> np.ndarray:
    """Apply a function to the arrays' rows, a batch at a time. There must be at least one."""
    parts = batches(len(arrays[0]), size, "Checking")
    return np.concatenate([function(*(array[rows] for array in arrays)) for rows in parts])


def never_alone(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return `function(batch)`, but under oneDNN run a batch of one as two copies.

    On CPUs without AVX-512, TensorFlow's oneDNN convolves a lone image with a reference kernel
    that is hundreds of times slower.
    """
    if batch.shape[0] not in (1, None) or not _uses_onednn():
        return function(batch)
    count = ops.shape(batch)[0]
    extra = 1 if batch.shape[0] == 1 else ops.cast(ops.equal(count, 1), "int32")
    outputs = function(ops.concatenate([batch, batch[:extra]]))
    return keras.tree.map_structure(lambda output: output[:count], outputs)


def _uses_onednn() -> bool:
    """Ask TensorFlow, whose default depends on the processor. It has no public call for this."""
    if keras.backend.backend() != "tensorflow":
        return False
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled

    return IsMklEnabled()
