"""What the formats that run in PyTorch share."""

import io
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advbook.evaluation.own.formats import photos
from advbook.evaluation.own.formats.saved import Saved, Scaling
from advbook.victims.adapter import Classifier
from advbook.victims.fixed_batch import FixedBatchAdapter


@dataclass(frozen=True)
class SavedModule(Saved):
    """A model whose `call` is a torch.nn.Module."""

    dtype: torch.dtype | None = None  # of its input, if not that of its weights
    batch_size: int | None = None  # if it takes no other

    def photo(self, path: Path, size: photos.Size | None, crop: bool) -> np.ndarray:
        return photos.as_torchvision(path, size, crop, self.photo_channels)

    def behind(self, scaling: Scaling, examples: np.ndarray) -> Classifier:
        module = Scaled(self, scaling, examples)
        return FixedBatchAdapter(module, self.batch_size) if self.batch_size else module

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and (self.shape[0] in (1, 3) or self.shape[2] not in (1, 3))


class Scaled(torch.nn.Module):
    """A module behind its scaling. Like any other, it is handed channels first, in [0, 1]."""

    def __init__(self, saved: SavedModule, scaling: Scaling, examples: np.ndarray) -> None:
        super().__init__()
        saved.require_fit(examples)
        self.saved, self.network = saved, saved.call
        self.way, factor, offset = scaling.affine(examples.shape[3])
        self.factor, self.offset = torch.tensor(factor), torch.tensor(offset)
        self.training = False  # an exported program refuses `eval`

    def forward(self, pixels: torch.Tensor) -> Any:
        values = pixels.movedim(1, 3)
        if self.way == -1:
            values = values.flip(3)
        values = values * self.factor.to(pixels) + self.offset.to(pixels)
        dtype = self.saved.dtype or pixels.dtype
        if not dtype.is_floating_point:
            values = values.round()
        if not self.saved.channels_first:
            values = values.contiguous()  # which it may `view`
        outputs = self.network(self.saved.laid_out(values, torch).to(dtype))
        return getattr(outputs, "logits", outputs)  # as transformers names them


def likely_shape(module: torch.nn.Module) -> tuple[int | None, None, None]:
    """Return channels, height and width, as far as the convolutions' weights tell."""
    takes = [weight.shape[1] for weight in module.parameters() if weight.ndim == 4]
    if 3 in takes:
        return 3, None, None
    return 1 if takes[:1] == [1] else None, None, None


def tensors(file: bytes) -> Any:
    """Read what torch.save wrote, if that is nothing but tensors and plain containers."""
    try:
        return torch.load(io.BytesIO(file), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise ValueError(
            f"it holds {found[1] if found else 'something'} beside tensors, and is never unpickled"
        ) from None
