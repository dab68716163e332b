"""The audit of a few images, which is the unit that is saved, and that a cluster's worker does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from advbook.batching import fitting_batch
from advbook.evaluation import everyday
from advbook.evaluation.ensemble import Ensemble, Fates, Probes
from advbook.evaluation.findings import image_records
from advbook.evaluation.report import GALLERY
from advbook.storage import load_arrays, save_arrays


@dataclass(frozen=True)
class Part:
    """What became of some images.

    Attributes:
        records: Their entries in the findings, without names.
        shown: For the first that were broken: row, image, example, and the answer to that.
        files: If they were asked for, the examples that work as 8-bit files, in levels.
        scores: The model's outputs for the first images, by which a change to its code shows.
    """

    records: list[dict[str, Any]]
    attacks: list[str]
    probes: Probes
    fates: Fates
    shown: list[np.ndarray]
    files: np.ndarray
    scores: np.ndarray

    def save(self, path: Path) -> None:
        header = {"records": self.records, "attacks": self.attacks, "probes": self.probes}
        save_arrays(
            path,
            [self.files, self.scores, *self.shown, *self.fates],
            header,
            kind="audit",
            version=2,
        )

    @classmethod
    def load(cls, path: Path) -> "Part":
        (files, scores, *arrays), header = load_arrays(path, kind="audit", version=2)
        probes, fates = Probes(*header["probes"]), Fates(*arrays[4:])
        return cls(header["records"], header["attacks"], probes, fates, arrays[:4], files, scores)


def first_scores(ensemble: Ensemble, images: np.ndarray) -> np.ndarray:
    """Return the untouched model's outputs for a few of the images."""
    return ensemble.victim.view.answers(images[: min(fitting_batch(images), 8)]).astype(float)


def audit_part(
    ensemble: Ensemble, images: np.ndarray, labels: np.ndarray, start: int, with_files: bool
) -> Part:
    """Audit the images from row `start` on. The result does not depend on the parts before."""
    ensemble.probed, setup = False, ensemble.setup
    worst, fates = ensemble.run(images, labels)
    attacks, answers = ensemble.attacks(), worst.clean.answers[0]
    records = image_records([""] * len(images), labels, answers, setup.budgets, attacks, fates)
    rng = np.random.default_rng([setup.seed, start])
    changed = everyday.withstood(ensemble.victim.predict, images, labels, rng)
    for row, record in enumerate(records):
        record["everyday"] = {name: right[row].tolist() for name, right in changed.items()}
        record["attacked_answer"] = int(worst.answers[row])

    rows = np.flatnonzero(fates.broken_by > 0)[:GALLERY]
    shown = [start + rows, images[rows], worst.examples[rows], worst.answers[rows]]
    files = np.round(255 * worst.examples[fates.eight_bit & with_files]).astype(np.uint8)
    return Part(
        records, attacks, ensemble.probes, fates, shown, files, first_scores(ensemble, images)
    )
