"""Let a TensorFlow tape differentiate through code that is not TensorFlow's."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from advbook.victims.adapter import Adapter

# From the gradient at a model's outputs to the gradient at its input.
Backward = Callable[[np.ndarray], np.ndarray]
# From images to a row of outputs for each, and the way back.
Forward = Callable[[np.ndarray], tuple[np.ndarray, Backward]]


class BridgedAdapter(Adapter):
    """The adapter of a model that runs outside TensorFlow."""

    @abstractmethod
    def forward(self, images: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Return a row of outputs for each image, and the backward pass."""

    def __call__(self, images: Any, training: bool = False) -> Any:
        return bridge(self.forward, images)


def bridge(forward: Forward, images: tf.Tensor) -> tf.Tensor:
    """Return the outputs of `forward` as a tensor that has its gradient.

    This cannot be traced, on purpose. Inside a graph, Python code takes up one of TensorFlow's few
    threads, and waits for ever if it needs another. A `Victim` runs such a model step by step.
    """
    outputs, backward = forward(images.numpy())

    @tf.custom_gradient
    def attach(_: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.constant(backward(np.asarray(upstream)), tf.float32)

        return tf.constant(outputs.astype(np.float32)), gradient

    return attach(images)
