"""Labelled images on disk, read a few at a time: an .npz, or a folder for each class."""

import tempfile
import unicodedata
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from advbook import images
from advbook.batching import batches
from advbook.inputs import as_labels, as_list

Shape = tuple[int | None, ...]  # height, width and channels, with None for any
_KEYS = (("images", "labels"), ("x_test", "y_test"), ("x", "y"), ("arr_0", "arr_1"))
_GREY = np.array([[0.299], [0.587], [0.114]], np.float32)


class Folder:
    """Photos in a subfolder for each class. They are resized as Keras's loader does it."""

    def __init__(self, root: Path, shape: Shape, crop: bool) -> None:
        self.root, self.shape, self.crop = root, shape, crop
        files = images.visible(root)
        self.paths = [p for p in files if images.is_photo(p) and p.parent != root]
        self.names = [path.relative_to(root).as_posix() for path in self.paths]
        self.skipped = [p.relative_to(root).as_posix() for p in sorted({*files} - {*self.paths})]
        if not self.paths:
            raise ValueError(f"{root} must hold a folder of photos for each class.")
        self.classes = [name.partition("/")[0] for name in self.names]
        self.size = images.load(self.paths[0], None).shape[:2] if None in shape[:2] else shape[:2]

    def read(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.stack([self._photo(self.paths[row]) for row in rows])

    def _photo(self, path: Path) -> np.ndarray:
        photo = images.load(path, None)
        if photo.shape[:2] != self.size:
            if None in self.shape[:2]:
                raise ValueError(
                    f"{path} is not the size of {self.paths[0]}, and the model names no size. "
                    "Set image_size."
                )
            resized = ops.image.resize(photo, self.size, crop_to_aspect_ratio=self.crop)
            photo = np.asarray(resized)
        return np.clip(photo @ _GREY if self.shape[2] == 1 else photo, 0, 1)


class Archive:
    """An .npz of images and labels. The images are unpacked to a file, and not into memory."""

    skipped: Sequence[str] = ()

    def __init__(self, path: Path, shape: Shape) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        try:
            with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
                keys = {key.lower(): key for key in arrays}
                pairs = [pair for pair in _KEYS if set(pair) <= set(keys)]
                if not pairs:
                    raise ValueError(f"it holds {', '.join(arrays)}, and not images and labels")
                x, y = (keys[key] for key in pairs[0])
                self._file = archive.extract(f"{x}.npy", self._scratch.name)
                labels, whole = arrays[y], np.load(self._file, "r")
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise ValueError(f"{path} cannot be read as an .npz: {error}") from error
        self.shape = whole.shape[1:] + (1,) * (whole.ndim == 3)
        fits = len(self.shape) == 3 and all(
            wanted in (None, size) for wanted, size in zip(shape, self.shape, strict=True)
        )
        if not fits or not whole.size or whole.dtype.kind not in "buif":
            raise ValueError(
                f"{path} holds {whole.dtype} images of shape {whole.shape}, but the model takes "
                f"(count, height, width, channels) = {(None, *shape)}."
            )
        self.names = [f"{x}[{row}]" for row in range(len(whole))]
        text = labels.dtype.kind in "US" and labels.shape == (len(whole),)
        self.classes = (labels.astype(str) if text else as_labels(labels, len(whole))).tolist()
        spans = np.array([(part.min(), part.max()) for part in map(self._raw, self._parts())])
        low, high = spans.min(), spans.max()
        if not (low >= -0.01 and high <= 255.5):
            raise ValueError(
                f"The images in {path} run from {low:g} to {high:g}. Save plain pixels, from 0 to "
                "1 or 0 to 255, and state the normalisation with input_range, mean and std."
            )
        if 1.5 < high < 16:
            raise ValueError(f"The images in {path} reach {high:g}, so white is neither 1 nor 255.")
        self._white = np.float32(255 if high > 1.5 else 1)

    def read(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.clip(self._raw(rows).reshape(-1, *self.shape) / self._white, 0, 1)

    def _raw(self, rows: Any) -> np.ndarray:
        return np.array(np.load(self._file, "r")[rows], np.float32)

    def _parts(self) -> list[slice]:
        return list(batches(len(self.names), max(2**22 // int(np.prod(self.shape)), 1), "Reading"))


def open_data(path: Path, shape: Shape, crop: bool) -> Folder | Archive:
    if not path.exists():
        raise FileNotFoundError(f"There is no data at {path.absolute()}.")
    return Folder(path, shape, crop) if path.is_dir() else Archive(path, shape)


def number_classes(
    data: Folder | Archive, class_names: Any, count: int
) -> tuple[list[str], np.ndarray]:
    """Return the names of the model's `count` outputs, and each image's number among them."""
    names, found = _read_names(class_names), list(data.classes)
    if names and len(names) != count:
        raise ValueError(f"class_names has {len(names)} names, and the model has {count} classes.")
    if isinstance(found[0], int):
        return names or list(map(str, range(count))), as_labels(found, len(found), count)
    if not names:
        names = sorted(set(found))
        if len(names) != count and all(name.isdecimal() and int(name) < count for name in names):
            return list(map(str, range(count))), np.array(found).astype(np.int64)
        if len(names) != count:
            raise ValueError(
                f"The model has {count} classes, and the data has {len(names)}: "
                f"{', '.join(names[:20])}. List all the model's classes in class_names, in order."
            )
    numbers = {_plain(name): number for number, name in enumerate(names)}
    for name in dict.fromkeys(found):
        if sum(_plain(name) == _plain(other) for other in names) != 1:
            raise ValueError(f"The data's class {name!r} must appear once in class_names.")
    return names, np.array([numbers[_plain(name)] for name in found])


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip()  # macOS splits accents in folders' names


def _read_names(class_names: Any) -> list[str]:
    if not (isinstance(class_names, str) and class_names.lower().endswith(".txt")):
        return as_list("class_names", class_names)
    raw = Path(class_names).expanduser().read_bytes()
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{class_names} is not UTF-8 text. Save it as UTF-8.") from error
    if not text.strip():
        raise ValueError(f"{class_names} is empty. It must list one class on each line.")
    return [line.strip() for line in text.splitlines() if line.strip()]
