"""Labelled images on disk, read a few at a time, and the order that makes a fair sample of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from advbook import images
from advbook.evaluation.own import listing
from advbook.evaluation.own.archive import Archive, Shape, digest
from advbook.evaluation.own.model import Saved
from advbook.inputs import as_list
from advbook.settings import Settings, require_few_pixels


class Photos:
    """Files that are decoded and resized as the model's own framework would do it."""

    def __init__(self, found: listing.Listing, saved: Saved, shape: Shape, crop: bool) -> None:
        self.paths, self.names, self.classes, self.keys, self.warnings = found
        self._saved, self._crop = saved, crop
        self._size = (shape[0], shape[1]) if shape[0] and shape[1] else None
        self.shape = saved.photo(self.paths[0], self._size, crop).shape
        require_few_pixels(*self.shape[:2])

    def read(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.stack([self._photo(self.paths[row]) for row in rows])

    def digest(self, row: int) -> str:
        with images.opened(self.paths[row]) as photo:
            return digest(
                np.asarray(photo if photo.mode.startswith(("I", "F")) else photo.convert("RGB"))
            )

    def _photo(self, path: Path) -> np.ndarray:
        photo = self._saved.photo(path, self._size, self._crop)
        if photo.shape != self.shape:
            raise ValueError(
                f"{path} is not the size of {self.paths[0]}, and the model names no size. "
                "Set image_size."
            )
        return photo


Data = Photos | Archive


def open_data(settings: Settings, saved: Saved) -> Data:
    """Open a folder, a CSV or an .npz, for this model."""
    path, keys = Path(settings.data_path).expanduser(), as_list("keys", settings.keys)
    shape = saved.image_shape
    if size := settings.size:
        if shape[:2] not in (size, (None, None)):
            raise ValueError(f"image_size is {size}, but the model takes {shape[:2]}.")
        shape = *size, shape[2]
    require_few_pixels(shape[0] or 1, shape[1] or 1)
    if path.is_dir():
        return Photos(listing.of_folder(path), saved, shape, settings.crop)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return Photos(listing.of_table(path, keys), saved, shape, settings.crop)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise ValueError(f"{path} is a workbook. Save its sheet as CSV.")
    return Archive(path, shape, keys)


def fair_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle, so that however many images are taken from the front, each class has its share."""
    places = np.zeros(len(labels))
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        places[rows] = (rng.permutation(len(rows)) + rng.random()) / len(rows)
    return np.argsort(places)


def class_by_class(labels: np.ndarray) -> np.ndarray:
    """Return the order that takes the first image of each class, then the second, and so on."""
    ranks = np.zeros(len(labels), int)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        ranks[rows] = np.arange(len(rows))
    return np.argsort(ranks, kind="stable")


def sample(labels: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` rows, and then one of each class that those miss.

    If there are more classes than that, none is added.
    """
    firsts = np.unique(labels, return_index=True)[1]
    return np.union1d(
        np.arange(min(count, len(labels))), firsts[: len(firsts) * (len(firsts) <= count)]
    )
