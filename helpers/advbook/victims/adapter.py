"""What the package needs from a framework, and which adapter gives it for a model.

Each adapter is imported when a model needs it, so that training needs no TensorFlow and the book
no PyTorch.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from advbook.batching import never_alone
from advbook.victims.walk import Plan, Record

# A Keras model, a TensorFlow function, a loaded SavedModel, a torch.nn.Module or a NumPy function.
Classifier = Any
# Takes a batch of tensors, and returns a tensor with a gradient.
Function = Callable[[Any], Any]


class Adapter(ABC):
    """One framework's way to call a model, to differentiate it, and to look inside it."""

    black_box = False  # its gradient is estimated from queries, and there is no looking inside
    needs_pairs = False  # see `never_alone`

    @abstractmethod
    def answer(self, images: np.ndarray) -> Any:
        """Return the outputs of the untouched model."""

    @abstractmethod
    def __call__(self, images: Any, training: bool = False) -> Any:
        """Return the outputs as a tensor with a gradient."""

    def recorder(self, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], Record]:
        """Return a function that runs the model and keeps what each of its steps computes."""
        raise NotImplementedError

    def relaxed(self, image_shape: tuple[int, ...], plan: Plan) -> Function:
        """Return the model with the plan's bridges. Each row of outputs ends with its taps."""
        raise NotImplementedError


class KerasAdapter(Adapter):
    """A Keras model on any backend, or a function of TensorFlow tensors."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.needs_pairs = not getattr(model, "quick_alone", False)

    def answer(self, images: np.ndarray) -> Any:
        batch = ops.convert_to_tensor(images)
        return ops.convert_to_numpy(never_alone(self, batch) if self.needs_pairs else self(batch))

    def __call__(self, images: Any, training: bool = False) -> Any:
        if isinstance(self.model, keras.Layer):
            return only_output(self.model(images, training=training))
        return only_output(self.model(images))

    def recorder(self, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], Record]:
        from advbook.victims import graph

        return graph.recorder(self, image_shape)

    def relaxed(self, image_shape: tuple[int, ...], plan: Plan) -> Function:
        from advbook.victims import graph

        return graph.relaxed(self, image_shape, plan)


def only_output(outputs: Any) -> Any:
    """Take a tensor out of a list or a dictionary that holds nothing else."""
    if isinstance(outputs, dict):
        outputs = list(outputs.values())
    if not isinstance(outputs, (list, tuple)):
        return outputs
    if len(outputs) != 1:
        raise TypeError("The model has several outputs. Pass one that returns class scores.")
    return only_output(outputs[0])


def declared_adapter(model: Classifier) -> Adapter | None:
    """Return the adapter of a model whose type names its framework, or None for a function."""
    if isinstance(model, Adapter):
        return model
    if isinstance(model, keras.Layer):
        return KerasAdapter(model)
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from advbook.victims.pytorch import TorchAdapter

        return TorchAdapter(model)
    if hasattr(model, "signatures"):
        from advbook.victims.saved_model import Serving

        return KerasAdapter(Serving(model))
    if not callable(model):
        raise TypeError(
            "The model must be a Keras model, a loaded SavedModel, a torch.nn.Module or a "
            f"function, not {type(model).__name__}."
        )
    return None


def adapt(model: Classifier, images: np.ndarray, batch_size: int | None = None) -> Adapter:
    """Return the model's adapter. A function is tried on `images`, to see what it takes."""
    if adapter := declared_adapter(model):
        return adapter
    try:
        if all(map(ops.is_tensor, keras.tree.flatten(model(ops.convert_to_tensor(images))))):
            return KerasAdapter(model)
    except Exception:  # it takes arrays; or if it takes nothing, its next call will say why
        pass
    from advbook.victims.numpy_function import NumPyAdapter

    return NumPyAdapter(model, batch_size)
