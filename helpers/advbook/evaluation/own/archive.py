"""An .npz of images and labels."""

import math
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from advbook.batching import batches
from advbook.inputs import as_labels
from advbook.settings import require_few_pixels
from advbook.storage import fingerprint

Shape = tuple[int | None, ...]  # height, width and channels, with None for any
_LABELS = re.compile(r"label|target|class|truth|(?<![a-z])y(?![a-z])", re.IGNORECASE)
_ANSWERS = re.compile(r"pred|hat$|prob|logit|score|output|pseudo", re.IGNORECASE)  # a model's


class Archive:
    """The images are unpacked to a file, and not into memory. `keys` may choose two arrays."""

    def __init__(self, path: Path, shape: Shape, keys: list[str]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        try:
            with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
                shapes = {key: _shape_of(archive, key) for key in arrays}
                x, y = self.keys = _choose(shapes, keys)
                self._stored, self.shape = _layout(shapes[x], shape)
                require_few_pixels(*self.shape[:2])
                labels = _labels(arrays, y)
                self._file = archive.extract(f"{x}.npy", self._scratch.name)
                if np.load(self._file, "r").dtype.kind not in "buif":
                    raise ValueError(f"{x} does not hold numbers")
        except (zipfile.BadZipFile, ValueError, EOFError, zlib.error) as error:
            raise ValueError(
                f"{path} cannot be read as an .npz: {error}".rstrip(".") + "."
            ) from error

        count = shapes[x][0]
        self.names = [f"{x}[{row}]" for row in range(count)]
        text = labels.dtype.kind in "US" and labels.size == count
        self.classes = (labels.astype(str).ravel() if text else as_labels(labels, count)).tolist()
        self.warnings = [f"The images are named {x}: was the model trained on them?"] * (
            "train" in x.lower()
        )
        self._white = self._find_white(path)

    def read(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        values = self._raw(rows).reshape(-1, *self._stored) / self._white
        if self._stored != self.shape:
            values = values.transpose(0, 2, 3, 1)
        return np.ascontiguousarray(values.clip(0, 1))

    def digest(self, row: int) -> str:
        levels = np.round(255 * self.read([row])[0]).astype(np.uint8)
        return digest(levels.repeat(3, axis=2) if levels.shape[2] == 1 else levels)

    def _raw(self, rows: Any) -> np.ndarray:
        return np.array(np.load(self._file, "r")[rows], np.float32)

    def _find_white(self, path: Path) -> np.float32:
        parts = batches(len(self.names), max(2**22 // math.prod(self.shape), 1), "Reading")
        spans = np.array([(part.min(), part.max()) for part in map(self._raw, parts)])
        low, high = spans.min(), spans.max()
        if not (low >= -0.01 and high <= 255.5):
            raise ValueError(
                f"The images in {path} run from {low:g} to {high:g}. Save plain pixels, from 0 to "
                "1 or 0 to 255, and state the normalisation with input_range, mean and std."
            )
        if 1.5 < high < 16:
            raise ValueError(f"The images in {path} reach {high:g}, so white is neither 1 nor 255.")
        return np.float32(255 if high > 1.5 else 1)


def digest(levels: np.ndarray) -> str:
    """Return what identifies an image by its pixels, whichever kind of file holds them."""
    return fingerprint([levels])[:16]


def _shape_of(archive: zipfile.ZipFile, key: str) -> tuple[int, ...]:
    """Read an array's header alone."""
    if f"{key}.npy" not in archive.namelist():
        raise ValueError(f"{key} is no array. Unpack a zip of photos, and pass its folder")
    with archive.open(f"{key}.npy") as file:
        first_version = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)[0]


def _choose(shapes: dict[str, tuple[int, ...]], keys: list[str]) -> list[str]:
    """Return the names of the images and of their labels, unless that would be a guess."""
    if unknown := [key for key in keys if key not in shapes]:
        raise ValueError(f"it has no array {unknown[0]!r}, only {', '.join(shapes)}")
    if keys:
        return keys
    widest = max((math.prod(shape[1:]) for shape in shapes.values()), default=0)
    images = [key for key, shape in shapes.items() if len(shape) > 2] or [
        key for key, shape in shapes.items() if shape[1:] == (widest,) and not _LABELS.search(key)
    ]
    images = _preferring(images, "test")
    if len(images) == 1:
        count = shapes[images[0]][:1]
        others = [key for key, shape in shapes.items() if len(shape) < 3 and shape[:1] == count]
        labels = _preferring(
            [key for key in others if key not in images and not _ANSWERS.search(key)],
            _LABELS.pattern,
        )
        labels = _preferring(labels, "test") if "test" in images[0].lower() else labels
        if len(labels) == 1:
            return images + labels
    listed = ", ".join(f"{key} {shape}" for key, shape in shapes.items())
    raise ValueError(
        f"it holds {listed or 'nothing'}, and it is ambiguous which are the test images and their "
        'labels. Name the two arrays, as in keys="x_val, y_val"'
    )


def _preferring(keys: list[str], pattern: str) -> list[str]:
    return [key for key in keys if re.search(pattern, key, re.IGNORECASE)] or keys


def _layout(whole: tuple[int, ...], wanted: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape of one image as it is stored, and with its channels last."""
    one, takes = whole[1:], f"the model takes (count, height, width, channels) = {(None, *wanted)}"
    if len(one) == 1:
        side = math.isqrt(one[0])
        height, width = wanted[0] or side, wanted[1] or side
        if one[0] != height * width:
            raise ValueError(
                f"its images are flat, {whole}, and {takes}. Only grey images have one way to "
                "unfold. Save them as (count, height, width, channels)"
            )
        one = height, width
    one += (1,) * (len(one) == 2)
    layouts = [one, (*one[1:], *one[:1])] if len(one) == 3 and whole[0] else []
    for shape in layouts:
        sizes = zip(wanted, shape, strict=True)
        if 0 < shape[2] <= (wanted[2] or 4) and all(want in (None, size) for want, size in sizes):
            return one, shape
    raise ValueError(f"it holds images of shape {whole}, but {takes}")


def _labels(arrays: Any, key: str) -> np.ndarray:
    try:
        return arrays[key]
    except ValueError as error:
        raise ValueError(
            f"{key} holds Python objects, as names from pandas do, and reading those could run "
            f"code. Save it as np.asarray({key}, dtype=str)"
        ) from error
