"""TorchScript, as torch.jit.save writes it."""

import io
from pathlib import Path

import numpy as np
import torch

from advbook.evaluation.own.formats.copies import digest
from advbook.evaluation.own.formats.errors import explained
from advbook.evaluation.own.formats.pytorch import SavedModule, Scaled, likely_shape
from advbook.evaluation.own.formats.saved import Scaling
from advbook.victims.fixed_batch import TorchScriptAdapter


class SavedScript(SavedModule):
    def behind(self, scaling: Scaling, examples: np.ndarray) -> TorchScriptAdapter:
        return TorchScriptAdapter(Scaled(self, scaling, examples))


def read(path: Path) -> SavedScript:
    file = path.read_bytes()
    with explained("It must be TorchScript that uses PyTorch's own operators only."):
        module = torch.jit.load(io.BytesIO(file), map_location="cpu").eval()
    return SavedScript(module, likely_shape(module), sha256=digest(file))
