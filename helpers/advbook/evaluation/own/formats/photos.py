"""Photos as each framework's usual loader gives them: not turned by EXIF, and without alpha."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from advbook import images

Size = tuple[int, int]  # height and width


def as_keras(path: Path, size: Size | None, crop: bool, channels: int) -> np.ndarray:
    """Return what `keras.utils.image_dataset_from_directory` does, over 255."""
    with images.opened(path) as stored:
        if stored.format in ("JPEG", "MPO", "PNG") and stored.mode != "CMYK":
            levels = _decoded(Path(path).expanduser().read_bytes(), channels)
        else:
            levels = np.atleast_3d(np.asarray(in_8_bits(stored, channels)))
    if size is not None:
        levels = np.asarray(tf.image.resize(_centre(levels, size) if crop else levels, size))
    return levels / np.float32(255)


def as_torchvision(path: Path, size: Size | None, crop: bool, channels: int) -> np.ndarray:
    """Return what `ImageFolder` does with `Resize`, and `CenterCrop` if `crop`, channels last."""
    with images.opened(path) as stored:
        return resized(in_8_bits(stored, channels), size, crop)


def in_8_bits(photo: Image.Image, channels: int) -> Image.Image:
    """Return the photo in grey or RGB."""
    if photo.mode.startswith("I;16"):  # converting would clip at 255, and not scale
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no agreed white. Save it with 8 or 16 bits")
    if photo.mode == "P":  # Pillow warns if a palette's transparency is dropped in one step
        photo = photo.convert("RGBA")
    return photo.convert("L" if channels == 1 else "RGB")


def resized(photo: Image.Image, size: Size | None, crop: bool) -> np.ndarray:
    """Resize and crop as torchvision does, but in one step, so a long strip costs no memory."""
    if size is not None:
        whole, wanted = np.array(photo.size), np.array(size[::-1])
        tight = (wanted / whole).argmax()
        scaled = whole * wanted[tight] // whole[tight] if crop else wanted
        corner = np.round((scaled - wanted) / 2)
        box = (*(corner * whole / scaled), *((corner + wanted) * whole / scaled))
        photo = photo.resize(size[::-1], Image.Resampling.BILINEAR, box)
    return np.atleast_3d(np.asarray(photo)) / np.float32(255)


def _decoded(file: bytes, channels: int) -> np.ndarray:
    """Decode with TensorFlow, whose JPEG arithmetic and grey differ from Pillow's by levels."""
    try:
        return np.asarray(tf.io.decode_image(file, channels, expand_animations=False))
    except tf.errors.InvalidArgumentError as error:
        raise ValueError("it is damaged, or was cut short") from error


def _centre(levels: np.ndarray, size: Size) -> np.ndarray:
    """Return the largest central part that has the proportions of `size`."""
    height, width = levels.shape[:2]
    rows = np.clip(width * size[0] // size[1], 1, height)
    columns = np.clip(height * size[1] // size[0], 1, width)
    top, left = (height - rows) // 2, (width - columns) // 2
    return levels[top : top + rows, left : left + columns]
