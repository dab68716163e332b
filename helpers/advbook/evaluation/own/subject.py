"""A saved model and its labelled images, opened and matched to each other."""

import json
import warnings
import zipfile
from pathlib import Path

import numpy as np

from advbook import models
from advbook.batching import batches, fitting_batch, in_batches
from advbook.evaluation.own.classes import number_classes, read_names
from advbook.evaluation.own.data import open_data
from advbook.evaluation.own.formats.errors import WeakerAttacks
from advbook.evaluation.own.model import Saved, Scaling, open_model
from advbook.settings import Settings

TRAINED_ON = "advbook.json"  # in a hardened .keras file: the digests of its training images


class Subject:
    """What `Job` audits, and `harden` trains.

    Attributes:
        model: The classifier behind its scaling, which takes pixels in [0, 1].
        labels: The class number of each image in `data`.
        batch_size: How many of these images go in a batch.
        warnings: What was left out of the data, or could not be done for the model.
    """

    def __init__(self, settings: Settings) -> None:
        if not (path := Path(settings.data_path).expanduser()).exists():
            raise FileNotFoundError(f"There is no data at {path.absolute()}.")
        names = read_names(settings.class_names)
        _scaling(settings).function(3)
        self.saved = open_model(settings.model_path, settings.weights)
        self.trained_on = _trained_on(Path(settings.model_path).expanduser())
        self.scaling = scaling_of(self.saved, settings)
        self.data = open_data(settings, self.saved)

        one = self.data.read([0])
        self.batch_size = fitting_batch(one)
        few = self.data.read(range(len(self.data.names))[: min(self.batch_size, 4)])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", WeakerAttacks)
            self.model = self.saved.behind(self.scaling, few)
        weaker = [str(each.message) for each in caught if each.category is WeakerAttacks]
        self.warnings = self.data.warnings + weaker
        self.view = models.Logits(self.model, few.shape[1:], few)
        if not self.view.classes:
            raise ValueError("The model returns class numbers. Save one that returns scores.")
        self.class_names, self.labels = number_classes(
            self.data.classes, names or list(self.saved.class_names), self.view.classes
        )

    def answers(self, rows: np.ndarray, view: models.Logits | None = None) -> np.ndarray:
        """Classify these images, with the model or with another `view` of it."""
        predict = (view or self.view).predict
        return in_batches(lambda some: predict(self.data.read(some)), self.batch_size, rows)

    def digests(self) -> list[str]:
        """Return what identifies each image, whatever its name."""
        return [self.data.digest(part.start) for part in batches(len(self.labels), 1, "Hashing")]


def is_held_out(digests: list[str]) -> np.ndarray:
    """Pick about a fifth of the images by their content, so that copies stay on one side."""
    return np.array([int(digest, 16) % 5 == 0 for digest in digests])


def scaling_of(saved: Saved, settings: Settings) -> Scaling:
    """Return the scaling that was asked for or, if none was, that of the model's configuration."""
    given = _scaling(settings)
    return saved.scaling if saved.scaling and given == Scaling() else given


def _scaling(settings: Settings) -> Scaling:
    return Scaling(settings.input_range, settings.mean, settings.std, settings.colours)


def _trained_on(path: Path) -> set[str]:
    record = zipfile.Path(path, TRAINED_ON) if zipfile.is_zipfile(path) else path / TRAINED_ON
    return set(json.loads(record.read_text())["trained_on"]) if record.is_file() else set()
