"""An image classifier from transformers, with the preprocessing and the names that it declares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from advbook import images
from advbook.evaluation.own.formats import hub, photos
from advbook.evaluation.own.formats.copies import digest, private_copy
from advbook.evaluation.own.formats.errors import explained
from advbook.evaluation.own.formats.pytorch import SavedModule
from advbook.evaluation.own.formats.saved import Scaling

_LONGEST = 100  # times the shorter side: a processor enlarges the whole strip before it crops


@dataclass(frozen=True)
class SavedPretrained(SavedModule):
    processor: Any = None

    def photo(self, path: Path, size: photos.Size | None, crop: bool) -> np.ndarray:
        """Return the processor's pixels. The photo is turned by EXIF, as in a pipeline."""
        with images.opened(path) as stored:
            if max(stored.size) > _LONGEST * min(stored.size):
                raise ValueError(f"one side is over {_LONGEST} times the other")
            ImageOps.exif_transpose(stored, in_place=True)
            values = _processed(self.processor, photos.in_8_bits(stored, self.photo_channels))
        way, factor, offset = (self.scaling or Scaling()).affine(self.photo_channels)
        levels = np.round(255 * (values - offset) / factor).clip(0, 255).astype(np.uint8)
        photo = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels[..., ::way])
        return photos.resized(photo, size, crop)


def read(folder: Path) -> SavedPretrained:
    with private_copy(folder, hub.FILES) as copy:
        if not any(copy.glob("*.safetensors")):
            raise ValueError(
                "It has no model.safetensors, and pickled weights are not read. Where you trust "
                "it, load it and call save_pretrained(folder)."
            )
        if not (copy / "preprocessor_config.json").exists():
            raise ValueError(
                "It has no preprocessor_config.json. Call save_pretrained(folder) on its image "
                "processor too, or pass package.module:function."
            )
        sha256 = digest(copy)
        with explained("It must be an image classifier that transformers has the code for."):
            model, loading = transformers.AutoModelForImageClassification.from_pretrained(
                copy,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation="eager",  # a configuration may name a kernel to download
                dtype=torch.float32,
                output_loading_info=True,
            )
            processor = transformers.AutoImageProcessor.from_pretrained(
                copy, trust_remote_code=False, backend="pil"
            )
            mode = "L" if getattr(model.config, "num_channels", 3) == 1 else "RGB"
            shape, scaling = _shape(processor, mode), _scaling(processor, mode)
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(
            f"It has no weights for {', '.join(missing[:3])}, which would be random. "
            "Pass a model that was trained to classify."
        )
    names = tuple(name for _, name in sorted(model.config.id2label.items()))
    return SavedPretrained(
        model.eval(),
        shape,
        sha256=sha256,
        class_names=() if names[0] == "LABEL_0" else names,
        scaling=scaling,
        processor=processor,
    )


def _processed(processor: Any, photo: Image.Image) -> np.ndarray:
    return np.moveaxis(np.asarray(processor(photo)["pixel_values"][0]), 0, 2)


def _shape(processor: Any, mode: str) -> tuple[int | None, ...]:
    wide, tall = (_processed(processor, Image.new(mode, size)) for size in ((64, 48), (48, 64)))
    return wide.shape[2], *(wide.shape[:2] if wide.shape == tall.shape else (None, None))


def _scaling(processor: Any, mode: str) -> Scaling:
    """Read the scaling off plain colours, since processors have many settings that alter it."""

    def centre(colour: str) -> np.ndarray:
        values = _processed(processor, Image.new(mode, (64, 64), colour))
        return values[len(values) // 2, values.shape[1] // 2].astype(float)

    black, white, red = map(centre, ("black", "white", "red"))
    std = 1 / (white - black)
    mean = 0 - black * std
    colours = "bgr" if ((red - black) * std).argmax() == 2 else "rgb"
    return Scaling("0, 1", _listed(mean), _listed(std), colours)


def _listed(numbers: np.ndarray) -> str:
    return ", ".join(f"{number:.6g}" for number in numbers)
