"""What a job found, as plain data that is written to JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from advbook.evaluation.intervals import Estimate, rate, share
from advbook.storage import replacing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Findings:
    """The outcome of a `Job`. The rates are computed from `images`.

    Attributes:
        settings: Every setting, with the SHA-256 of the model and of the images.
        budgets: 0, then a quarter, half, all and twice `epsilon`.
        images: For each image its "name", "label", clean "answer", the number of `budgets` that it
            "withstood", and what it was "broken_by" at `epsilon`: an attack, "clean" or None.
    """

    settings: dict[str, Any]
    versions: dict[str, str]
    class_names: list[str]
    budgets: list[float]
    attacks: list[str]
    warnings: list[str]
    images: list[dict[str, Any]]

    @property
    def clean(self) -> Estimate:
        """Accuracy with no attack."""
        return rate(self._column("broken_by") != "clean")

    @property
    def robust(self) -> Estimate:
        """Accuracy under all the attacks at `epsilon`. A better attack may lower it."""
        return rate([image["broken_by"] is None for image in self.images])

    @property
    def curve(self) -> list[Estimate]:
        """Accuracy at each of `budgets`."""
        return [rate(self._column("withstood") > n) for n in range(len(self.budgets))]

    @property
    def by_class(self) -> dict[int, tuple[Estimate, Estimate]]:
        """Clean and robust accuracy, for each class that has images."""
        labels, fates = self._column("label"), self._column("broken_by")
        groups = {label: fates[labels == label] for label in sorted(set(labels))}
        return {
            label: (rate(own != "clean"), rate([fate is None for fate in own]))
            for label, own in groups.items()
        }

    @property
    def added(self) -> dict[str, tuple[int, Estimate]]:
        """How many images each attack broke that those before had not, and the accuracy left."""
        broke = [int(np.sum(self._column("broken_by") == name)) for name in self.attacks]
        count = len(self.images)
        left = (round(self.clean.value * count) - np.cumsum(broke)) / count
        return {
            name: (number, share(float(value), count))
            for name, number, value in zip(self.attacks, broke, left, strict=True)
        }

    @property
    def passed(self) -> bool:
        """Whether the robust accuracy reaches `min_robust_accuracy`."""
        return self.robust.value >= self.settings["min_robust_accuracy"]

    @property
    def verdict(self) -> str:
        """The result, in a sentence."""
        settings, least = self.settings, self.settings["min_robust_accuracy"]
        norm = {"linf": "L-infinity", "l2": "L2"}[settings["norm"]]
        gate = f", which {'meets' if self.passed else 'misses'} the required {least:.1%}"
        return (
            f"{settings['model_path']} gets {self.clean} of {len(self.images):,} images right, "
            f"and an attacker with an {norm} budget of {settings['epsilon']:.4g} leaves it "
            f"{self.robust}{gate if least else ''}."
        )

    def save(self, path: str | Path) -> None:
        """Write JSON: the attributes, and a "summary" of the rates for other programs."""
        summary = {
            "verdict": self.verdict,
            "passed": self.passed,
            "clean_accuracy": _plain(self.clean),
            "robust_accuracy": _plain(self.robust),
            "curve": list(map(_plain, self.curve)),
            "classes": [
                {"name": self.class_names[label], "clean": _plain(clean), "robust": _plain(robust)}
                for label, (clean, robust) in self.by_class.items()
            ],
            "added": {name: count for name, (count, _) in self.added.items()},
        }
        header = {"kind": "audit", "format_version": FORMAT_VERSION, "summary": summary}
        with replacing(path) as partial:
            partial.write_text(json.dumps(header | asdict(self), indent=1) + "\n", "utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "Findings":
        """Read what `save` wrote."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["format_version"] == FORMAT_VERSION:
                return cls(**{name: stored[name] for name in cls.__dataclass_fields__})
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not an audit's report.") from error
        raise ValueError(f"{path} has format version {stored['format_version']}. Upgrade advbook.")

    def _column(self, key: str) -> np.ndarray:
        return np.array([image[key] for image in self.images], object)


def _plain(estimate: Estimate) -> dict[str, float]:
    return {key: getattr(estimate, key) for key in ("value", "low", "high", "count")}
