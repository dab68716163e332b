"""An ONNX file. ONNX Runtime gives the answers, and a conversion to PyTorch the gradients."""

import importlib
import sys
import warnings
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import torch

from advbook.batching import fitting_batch
from advbook.evaluation.own.formats.copies import digest
from advbook.evaluation.own.formats.errors import WeakerAttacks, cause, explained, needing
from advbook.evaluation.own.formats.pytorch import SavedModule, Scaled
from advbook.evaluation.own.formats.saved import Scaling
from advbook.victims.adapter import Adapter
from advbook.victims.converted import ConvertedAdapter
from advbook.victims.fixed_batch import FixedBatchAdapter
from advbook.victims.numpy_function import NumPyAdapter
from advbook.victims.pytorch import TorchAdapter

_TOLERANCE = 0.01  # of the span of the scores, which leaves room for 16-bit arithmetic

# The converter's Gather draws this at every call.
warnings.filterwarnings("ignore", "Using a non-tuple sequence for multidimensional indexing")


@dataclass(frozen=True)
class SavedOnnx(SavedModule):
    """`call` is ONNX Runtime."""

    convert: Any = None  # returns the model as a torch.nn.Module

    def behind(self, scaling: Scaling, examples: np.ndarray) -> Adapter:
        """If there is no true conversion, warn, and return a model that can only be asked."""
        original = self._adapter(scaling, examples)
        noise = np.random.default_rng(0).random((1, *examples.shape[1:]), np.float32)
        probes = np.concatenate([examples[: min(fitting_batch(examples), 16)], noise])
        with explained(f"The model does not take images of shape {examples.shape[1:]}."):
            answers = original.answer(probes).reshape(len(probes), -1)
        try:
            conversion = replace(self, call=self.convert())._adapter(scaling, examples)
            _require_agreement(conversion, probes, answers)
        except Exception as error:  # the converter can fail in any way on a stranger's graph
            warnings.warn(
                f"{self.name} has no true conversion to PyTorch, so the attacks use queries "
                f"alone, which is slower and weaker. The cause was {cause(error)}",
                WeakerAttacks,
                stacklevel=2,
            )
            return NumPyAdapter(original.answer, None)
        return ConvertedAdapter(original, conversion)

    def _adapter(self, scaling: Scaling, examples: np.ndarray) -> TorchAdapter:
        module = Scaled(self, scaling, examples)
        return (
            FixedBatchAdapter(module, self.batch_size) if self.batch_size else TorchAdapter(module)
        )


class Runtime(torch.nn.Module):
    """ONNX Runtime, called with tensors so that it shares its conversion's scaling."""

    def __init__(self, model: bytes) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised as well
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # they take turns
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs, self.outputs = self.session.get_inputs(), self.session.get_outputs()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        feed = {self.inputs[0].name: values.contiguous().numpy()}
        return torch.tensor(self.session.run(None, feed)[0])


def read(path: Path) -> SavedOnnx:
    with needing("onnx"):
        converter = _converter()
    file = path.read_bytes()
    with explained("It is damaged, or is not ONNX. Copy or export it again."):
        model = onnx.load_model_from_string(file)
    alone = model.SerializeToString()
    with explained("Its external data must be plain files inside its own folder."):
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
        if any(each.values.external_data for each in model.graph.sparse_initializer):
            raise ValueError("a sparse tensor has external data")
    with explained(f"It must be a model that ONNX Runtime {onnxruntime.__version__} can run."):
        whole = model.SerializeToString()
        runtime = Runtime(whole)
    if len(runtime.inputs) != 1 or len(runtime.outputs) != 1:
        raise ValueError(
            "It must have one input, the images, and one output, the class scores. "
            "onnx.utils.extract_model can cut out that part."
        )
    (takes,) = (each for each in model.graph.input if each.name == runtime.inputs[0].name)
    tensor = takes.type.tensor_type
    sizes = [size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim]
    with explained("Its input must be a tensor of numbers."):
        dtype = getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)
    batch_size, *shape = sizes or 4 * [None]
    return SavedOnnx(
        runtime,
        tuple(shape),
        sha256=digest(file if whole == alone else whole),
        dtype=dtype,
        batch_size=batch_size,
        convert=cache(lambda: converter(model).eval()),
    )


def _converter() -> Any:
    """Import onnx2pytorch without torchvision, which it wants for detectors' operators only.

    torchvision fails on import beside any build of PyTorch but its own.
    """
    absent = {"torchvision", "torchvision.io", "torchvision.ops"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(absent, Mock()))
    try:
        return importlib.import_module("onnx2pytorch").ConvertModel
    finally:
        for name in absent:
            del sys.modules[name]


def _require_agreement(conversion: TorchAdapter, probes: np.ndarray, answers: np.ndarray) -> None:
    outputs, backward = conversion.forward(probes)
    backward(np.ones_like(outputs))
    slack = _TOLERANCE * np.ptp(answers[np.abs(answers) < 1e9])  # without any masked class
    if outputs.shape != answers.shape or not np.allclose(outputs, answers, atol=slack):
        raise ValueError("its scores differ from those of ONNX Runtime")
