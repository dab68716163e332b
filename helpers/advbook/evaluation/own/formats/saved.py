"""What every format is read into, and the scaling that is put in front of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from advbook.evaluation.own.formats import photos
from advbook.inputs import as_list
from advbook.victims.adapter import Classifier, only_output


@dataclass(frozen=True)
class Scaling:
    """What is done to pixels in [0, 1]: map them to a range, order the colours, standardise."""

    input_range: Any = "0, 1"
    mean: Any = "0"
    std: Any = "1"
    colours: str = "rgb"

    def affine(self, channels: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the way through the colours, 1 or -1, and then a factor and an offset."""
        low, high = _numbers("input_range", self.input_range, {2})
        mean, std = (_numbers(key, getattr(self, key), {1, channels}) for key in ("mean", "std"))
        if low >= high or (std <= 0).any():
            raise ValueError("input_range must run from low to high, and std must be above 0.")
        if self.colours.lower() not in ("rgb", "bgr"):
            raise ValueError(f"colours must be rgb or bgr, not {self.colours!r}.")
        return 1 if self.colours.lower() == "rgb" else -1, (high - low) / std, (low - mean) / std

    def function(self, channels: int) -> Callable[[Any], Any]:
        """Return the scaling as a function of arrays or Keras tensors, channels last."""
        way, factor, offset = self.affine(channels)
        return lambda pixels: (pixels if way == 1 else pixels[..., ::-1]) * factor + offset


def _numbers(name: str, value: Any, lengths: set[int]) -> np.ndarray:
    try:
        numbers = np.array(as_list(name, value), np.float32)
    except ValueError:
        numbers = np.zeros(0, np.float32)
    if len(numbers) not in lengths or not np.isfinite(numbers).all():
        wanted = " or ".join(map(str, sorted(lengths)))
        raise ValueError(f"{name} must be {wanted} numbers with commas between, not {value!r}.")
    return numbers


@dataclass(frozen=True)
class Saved:
    """A model as it was saved. `shape` is that of one input, with None for a free size."""

    call: Callable[[Any], Any]
    shape: tuple[int | None, ...]
    name: str = ""
    sha256: str = ""  # of what was loaded
    class_names: tuple[str, ...] = ()  # if its configuration has them
    scaling: Scaling | None = None  # likewise
    network: keras.Model | None = None  # if it is a Keras 3 model, which can be trained

    def __post_init__(self) -> None:
        if not 1 <= len(self.shape) <= 3:
            raise ValueError(f"It must take a batch of images, and not of shape {self.shape}.")

    def photo(self, path: Path, size: photos.Size | None, crop: bool) -> np.ndarray:
        """Return a file as its framework's usual loader would, as float32 in [0, 1].

        It has one channel if the model takes one, and else three. `size=None` does not resize.
        """
        return photos.as_keras(path, size, crop, self.photo_channels)

    def behind(self, scaling: Scaling, examples: np.ndarray) -> Classifier:
        """Return the classifier that takes pixels in [0, 1], channels last, like the examples."""
        return Adapted(self, scaling, examples)

    def laid_out(self, values: Any, xp: Any) -> Any:
        """Return a channels-last batch in the model's own layout. `xp` is `keras.ops` or torch."""
        if self.channels_first:
            return xp.swapaxes(xp.swapaxes(values, 1, 3), 2, 3)  # torch.vmap has no moveaxis
        if len(self.shape) == 2:
            return values[..., 0]
        return xp.reshape(values, (-1, *self.shape)) if len(self.shape) == 1 else values

    def require_fit(self, examples: np.ndarray) -> None:
        """Raise if a flat input would cut the images into other rows."""
        if len(self.shape) == 1 and self.shape != (examples[0].size,):
            raise ValueError(
                f"The model takes {self.shape[0]} values, and the images have shape "
                f"{examples.shape[1:]}. Set image_size, or pass an .npz of the right shape."
            )

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] in (1, 3) and self.shape[2] not in (1, 3)

    @property
    def image_shape(self) -> tuple[int | None, ...]:
        """The height, width and channels that it takes. A flat input fixes none of them."""
        if self.channels_first:
            return *self.shape[1:], self.shape[0]
        return {2: (*self.shape, 1), 3: self.shape}.get(len(self.shape), (None, None, None))

    @property
    def photo_channels(self) -> int:
        return 1 if self.image_shape[2] == 1 else 3


class Adapted(keras.Model):
    """A Keras model or a SavedModel behind its scaling, for images like the `examples`.

    Training it trains `saved.network`.
    """

    def __init__(self, saved: Saved, scaling: Scaling, examples: np.ndarray) -> None:
        super().__init__(name="adapted")
        saved.require_fit(examples)
        self.saved, self.network = saved, saved.network
        self.scale, self.built = scaling.function(examples.shape[3]), True

    def call(self, pixels: Any, training: bool = False) -> Any:
        values = self.saved.laid_out(self.scale(ops.convert_to_tensor(pixels)), ops)
        if self.network is None:
            return only_output(self.saved.call(values))
        return only_output(self.network(values, training=training))
