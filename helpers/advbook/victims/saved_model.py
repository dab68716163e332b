"""A loaded SavedModel, as a TensorFlow function."""

from typing import Any

import tensorflow as tf


class Serving:
    """Calls the default signature. `shape` is that of one input, with None for a free size."""

    def __init__(self, loaded: Any) -> None:
        self.loaded = loaded  # which owns the variables
        self.signature = loaded.signatures["serving_default"]
        takes = self.signature.structured_input_signature[1]
        if len(takes) != 1 or len(self.signature.structured_outputs) != 1:
            raise ValueError("The SavedModel must have one input and one output")
        ((self.name, spec),) = takes.items()
        if spec.shape[0] is not None:
            raise ValueError("The SavedModel's batch size is fixed, and must be None")
        self.shape, self.dtype = tuple(spec.shape[1:]), spec.dtype

    def __call__(self, images: tf.Tensor) -> Any:
        values = images if self.dtype.is_floating else tf.round(images)
        return self.signature(**{self.name: tf.cast(values, self.dtype)})
