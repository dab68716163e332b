"""Open a saved classifier, and give it the book's form: pixels in [0, 1] in, scores out."""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from advbook import images
from advbook.inputs import as_list
from advbook.victims.adapter import only_output
from advbook.victims.saved_model import Serving


@dataclass(frozen=True)
class Saved:
    """A model as it was saved. `shape` is that of one input, with None for a free size."""

    call: Callable[[Any], Any]
    shape: tuple[int | None, ...]
    name: str = ""
    sha256: str = ""  # of what was loaded
    class_names: tuple[str, ...] = ()  # if its configuration has them
    scaling: "Scaling | None" = None  # likewise
    network: keras.Model | None = None  # if it is a Keras 3 model, which can be trained

    def photo(self, path: Path, size: tuple[int, int] | None, crop: bool) -> np.ndarray:
        """Return a file as its framework's usual loader would, as float32 in [0, 1].

        It has one channel if the model takes one, and else three. `size=None` does not resize.
        """
        with images.opened(path) as stored:
            photo = np.asarray(stored.convert("L" if self.image_shape[2] == 1 else "RGB"))
        pixels = np.atleast_3d(photo) / np.float32(255)
        if size is not None:
            pixels = np.asarray(keras.ops.image.resize(pixels, size, crop_to_aspect_ratio=crop))
        return np.clip(pixels, 0, 1)

    def behind(self, scaling: "Scaling", examples: np.ndarray) -> Any:
        """Return the classifier that takes pixels in [0, 1], channels last, like the examples."""
        return Adapted(self, scaling, examples)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] in (1, 3) and self.shape[2] not in (1, 3)

    @property
    def image_shape(self) -> tuple[int | None, ...]:
        """The height, width and channels that it takes. A flat input fixes none of them."""
        if self.channels_first:
            return *self.shape[1:], self.shape[0]
        return {2: (*self.shape, 1), 3: self.shape}.get(len(self.shape), (None, None, None))


def open_model(source: str | Path, weights: str | Path = "") -> Saved:
    """Read a .keras or .h5 file in safe mode, or a SavedModel's folder."""
    path = Path(source).expanduser()
    facts: dict[str, Any] = {"name": path.resolve().name, "sha256": path.exists() and digest(path)}
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path.absolute()}.")
    folder = path.parent if path.name == "saved_model.pb" else path
    try:
        if (folder / "saved_model.pb").exists():
            serving = Serving(tf.saved_model.load(str(folder)))
            return Saved(serving, serving.shape, **facts)
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (
        ValueError,
        TypeError,
        KeyError,
        OSError,
        zipfile.BadZipFile,
        tf.errors.OpError,
    ) as error:
        cause = str(error).partition(". ")[0][:300]
        raise ValueError(
            f"{path} cannot be loaded: {cause}. It must be a whole model, not only weights, as "
            ".keras, .h5 or SavedModel. Safe mode refuses Lambda layers and custom classes; write "
            "such a model with model.export(folder), and pass that folder."
        ) from error
    if not getattr(model, "inputs", None) or len(model.inputs) != 1:
        raise ValueError(f"{path} must have one input, an image, declared with keras.Input.")
    return Saved(
        lambda batch: model(batch, training=False),
        tuple(model.inputs[0].shape[1:]),
        **facts,
        network=model,
    )


@dataclass(frozen=True)
class Scaling:
    """What is done to pixels in [0, 1]: map them to a range, order the colours, standardise."""

    input_range: Any = "0, 1"
    mean: Any = "0"
    std: Any = "1"
    colours: str = "rgb"

    def function(self, channels: int) -> Callable[[Any], Any]:
        low, high = _numbers("input_range", self.input_range, {2})
        mean, std = (_numbers(key, getattr(self, key), {1, channels}) for key in ("mean", "std"))
        if low >= high or (std <= 0).any():
            raise ValueError("input_range must run from low to high, and std must be above 0.")
        if self.colours.lower() not in ("rgb", "bgr"):
            raise ValueError(f"colours must be rgb or bgr, not {self.colours!r}.")
        way = 1 if self.colours.lower() == "rgb" else -1
        return lambda pixels: (low + (high - low) * pixels[..., ::way] - mean) / std


def _numbers(name: str, value: Any, lengths: set[int]) -> np.ndarray:
    try:
        numbers = np.array(as_list(name, value), np.float32)
    except ValueError:
        numbers = np.zeros(0, np.float32)
    if len(numbers) not in lengths or not np.isfinite(numbers).all():
        wanted = " or ".join(map(str, sorted(lengths)))
        raise ValueError(f"{name} must be {wanted} numbers with commas between, not {value!r}.")
    return numbers


class Adapted(keras.Model):
    """A saved model behind its scaling, for images like the `examples`."""

    def __init__(self, saved: Saved, scaling: Scaling, examples: np.ndarray) -> None:
        super().__init__(name="adapted")
        self.saved, self.scale, self.built = saved, scaling.function(examples.shape[3]), True
        if len(saved.shape) == 1 and saved.shape != (examples[0].size,):
            raise ValueError(
                f"The model takes {saved.shape[0]} values, and the images have shape "
                f"{examples.shape[1:]}. Set image_size, or pass an .npz of the right shape."
            )

    def call(self, pixels: Any) -> Any:
        values = self.scale(tf.convert_to_tensor(pixels))
        if self.saved.channels_first:
            values = tf.transpose(values, (0, 3, 1, 2))
        elif len(self.saved.shape) == 2:
            values = values[..., 0]
        elif len(self.saved.shape) == 1:
            values = tf.reshape(values, (-1, *self.saved.shape))
        return only_output(self.saved.call(values))


def digest(path: Path) -> str:
    """Return the SHA-256 of a file, or of the SHA-256s of a folder's files."""
    if path.is_dir():
        return hashlib.sha256("".join(map(digest, images.visible(path))).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
