"""What training does differently on a GPU, and the precision of what it stores."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np


def on_gpu() -> bool:
    """Return whether Keras has a GPU to run on."""
    return any("gpu" in name for name in keras.distribution.list_devices())


def bulk_batch() -> int:
    """Return the batch size for attacking or scoring a whole training set."""
    return 1250 if on_gpu() else 64


@contextmanager
def mixed_precision(wanted: bool) -> Iterator[None]:
    """Build layers that compute in bfloat16, on a GPU. Their weights stay float32."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if wanted and on_gpu() else before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def round_to_half(model: keras.Model) -> None:
    """Halve the file's size. This comes before any measurement, so the card describes the file."""
    model.set_weights([w.astype(np.float16).astype(w.dtype) for w in model.get_weights()])
