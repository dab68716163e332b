"""Run the audit a part at a time, keeping each part's outcome on disk until all are done."""

import hashlib
import json
import shutil
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from advbook import models
from advbook.batching import batches, fitting_batch
from advbook.evaluation.ensemble import Ensemble, Fates
from advbook.evaluation.findings import Findings, image_records, versions
from advbook.evaluation.intervals import mean_rate, rate
from advbook.evaluation.own import sanity
from advbook.evaluation.own.data import number_classes, open_data
from advbook.evaluation.own.model import Adapted, Scaling, open_model
from advbook.evaluation.protocol import Setup, as_effort
from advbook.evaluation.report import GALLERY
from advbook.evaluation.verdict import reach_verdict
from advbook.inputs import as_count, as_epsilon, as_generator, as_list, as_number, as_share
from advbook.storage import load_arrays, save_arrays


@dataclass(frozen=True)
class Settings:
    """What to audit and how. The reference page on parameters explains each."""

    model_path: str | Path
    data_path: str | Path
    epsilon: float
    norm: str = "linf"
    input_range: Any = "0, 1"
    mean: Any = "0"
    std: Any = "1"
    colours: str = "rgb"
    class_names: Any = ""
    image_size: Any = ""
    crop: bool = False
    count: int = 0
    steps: int = 0
    queries: int = 0
    min_robust_accuracy: float = 0.0
    seed: int = 0
    effort: str = "standard"


class Job:
    """Opens and checks a model and its data. It stops if clean accuracy is near chance.

    Attributes:
        class_names: The model's classes, in the order of its outputs.
        key: A hash of the model, the images and the settings. Only the same job resumes.
        gallery: After `run`, the first images that were broken: their row in the findings, the
            image, its adversarial example and the answer to that.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = s = settings
        as_number("epsilon", as_epsilon(s.epsilon, s.norm), positive=True)
        effort = as_effort(s.effort, steps=s.steps or None, queries=s.queries or None)
        self.setup = Setup(s.epsilon, s.norm, effort, s.seed, curve=True)
        as_share("min_robust_accuracy", s.min_robust_accuracy)
        model_path, data_path = (Path(path).expanduser() for path in (s.model_path, s.data_path))
        saved = open_model(model_path)
        self.data = open_data(data_path, _sized(saved.image_shape, s.image_size), s.crop)
        # Shuffled, so that the first images and any subset are a fair sample of all classes.
        order = as_generator(s.seed).permutation(len(self.data.names))
        self.rows = order[: as_count("count", s.count, minimum=0) or None]
        self.size = 2 * fitting_batch(self.data.read(self.rows[:1]))
        self.first = self.data.read(self.rows[: max(self.size, 64)])
        scaling = Scaling(s.input_range, s.mean, s.std, s.colours)
        self.model = Adapted(saved, scaling, self.first)
        self.view = models.Logits(self.model, self.first.shape[1:], self.first)
        if not self.view.classes:
            raise ValueError("The model returns class numbers. Save one that returns scores.")
        self.class_names, labels = number_classes(self.data, s.class_names, self.view.classes)
        self.labels, self.gallery = labels[self.rows], list[tuple[int, Any, Any, int]]()

        pixels, answers = hashlib.sha256(), []
        for part in batches(len(self.rows), self.size, "Classifying"):
            batch = self.data.read(self.rows[part])
            pixels.update(batch.tobytes() + self.labels[part].tobytes())
            answers.append(self.view.predict(batch))
        self.answers = np.concatenate(answers)
        hints = sanity.better_settings(
            saved, scaling, self.first, self.labels[: len(self.first)], self.class_names
        )
        if sanity.near_chance(self.answers, self.labels, len(self.class_names)):
            raise ValueError(
                f"Clean accuracy is {rate(self.answers == self.labels)}, near chance when all "
                "classes count alike, so an audit would mean nothing. The likely causes: "
                "input_range, mean, std or colours is not as in training; the classes are in "
                "another order (set class_names); or the model is untrained. " + " ".join(hints)
            )
        self.notes = [f"{hint} Check which the model was trained with." for hint in hints]
        if skipped := self.data.skipped:
            self.notes.append(
                f"Files that are not photos in a class's folder were left out ({len(skipped)}): "
                + ", ".join(skipped[:5])
            )
        # Names and not paths, since a report is for passing on.
        shown = replace(s, model_path=model_path.resolve().name, data_path=data_path.resolve().name)
        shown = replace(shown, steps=effort.steps, queries=effort.queries)
        self.record = json.loads(json.dumps(asdict(shown), default=str))
        self.record |= {"model_sha256": saved.sha256, "images_sha256": pixels.hexdigest()}
        del self.record["class_names"]  # the findings list them
        self.record["image_size"] = list(self.first.shape[1:3])
        work = [self.record | {"min_robust_accuracy": 0}, versions()]
        self.key = hashlib.sha256(json.dumps(work).encode()).hexdigest()[:12]

    def run(self, checkpoints: str | Path = ".checkpoints") -> Findings:
        """Attack every image. After an interruption, the same job goes on from the last part."""
        s, folder = self.settings, Path(checkpoints) / f"audit-{self.key}"
        ensemble = Ensemble(self.model, self.first, self.labels[: len(self.first)], self.setup)
        parts, self.gallery, resumed, began = [], [], 0, time.monotonic()
        for start in range(0, len(self.rows), self.size):
            path = folder / f"{start}.safetensors"
            if path.exists():
                resumed += self.size
            else:
                _show_progress(start, len(self.rows), time.monotonic() - began, resumed)
                self._attack(ensemble, start, path)
            arrays, header = load_arrays(path, kind="audit", version=1)
            if header["probed"]:
                ensemble.probe()  # for the verdict, if this part is from an earlier run
            self.gallery += list(zip(*arrays[:4], strict=True))
            parts.append((Fates(*arrays[4:]), header["attacks"]))

        fates, attacks = _joined(parts, ensemble.attacks())
        budgets = self.setup.budgets
        verdict = reach_verdict(ensemble, fates)
        warnings = verdict.warnings + self.notes
        if (robust := mean_rate(fates.robust)).low < s.min_robust_accuracy <= robust.value:
            warnings.append("The interval reaches under min_robust_accuracy. Audit more images.")
        names = [self.data.names[row] for row in self.rows]
        images = image_records(names, self.labels, self.answers, budgets, attacks, fates)
        shutil.rmtree(folder)
        return Findings(
            self.record,
            versions(),
            self.class_names,
            budgets,
            attacks,
            warnings,
            images,
            verdict.conclusive,
            verdict.notes,
        )

    def _attack(self, ensemble: Ensemble, start: int, path: Path) -> None:
        """Audit one part."""
        part = slice(start, start + self.size)
        worst, fates = ensemble.run(self.data.read(self.rows[part]), self.labels[part])
        rows = np.flatnonzero(fates.broken_by > 0)[: GALLERY - len(self.gallery)]
        shown = [start + rows, worst.images[rows], worst.examples[rows], worst.answers[rows]]
        header = {"attacks": ensemble.attacks(), "probed": ensemble.probed}
        save_arrays(path, [*shown, *fates], header, kind="audit", version=1)


def _joined(parts: list[tuple[Fates, list[str]]], attacks: list[str]) -> tuple[Fates, list[str]]:
    """Join the parts' fates. Each has its own list of attacks, since probing may come later."""
    used = [names[place - 1] for fates, names in parts for place in fates.broken_by if place > 0]
    attacks = list(dict.fromkeys(attacks + used))
    renumbered = []
    for fates, names in parts:
        places = [attacks.index(names[n - 1]) + 1 if n > 0 else n for n in fates.broken_by]
        renumbered.append(fates._replace(broken_by=np.array(places)))
    return Fates(*map(np.concatenate, zip(*renumbered, strict=True))), attacks


def _show_progress(done: int, total: int, seconds: float, resumed: int) -> None:
    """Draw a line that is no live bar, since a notebook garbles the attacks' bars under one."""
    line = tqdm.format_meter(done, total, seconds, prefix="Auditing", unit="image", initial=resumed)
    # papermill keeps a notebook's stderr to itself, and the original leads to the terminal.
    print(f"\r{line}\r", end="", file=sys.__stderr__, flush=True)


def _sized(shape: tuple[int | None, ...], image_size: Any) -> tuple[int | None, ...]:
    if not (sides := as_list("image_size", image_size)):
        return shape
    if len(sides) > 2 or not all(side.isdecimal() and 0 < int(side) <= 4096 for side in sides):
        raise ValueError(f"image_size must be a side or height,width, to 4096, not {image_size!r}.")
    size = int(sides[0]), int(sides[-1])
    if shape[:2] not in (size, (None, None)):
        raise ValueError(f"image_size is {size}, but the model takes {shape[:2]}.")
    return *size, shape[2]
