"""Two audits of the same images, side by side."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from advbook.evaluation.findings import Findings
from advbook.evaluation.intervals import Estimate


@dataclass(frozen=True)
class Difference:
    """How many of `count` images are right only after a change, and how many only before."""

    gained: int
    lost: int
    count: int

    @property
    def p_value(self) -> float:
        """McNemar's exact test: the chance of so uneven a split, if neither model is better."""
        differing = self.gained + self.lost
        return stats.binomtest(self.gained, differing).pvalue if differing else 1.0

    @property
    def change(self) -> Estimate:
        """The change in accuracy, with Bonett and Price's 95% interval for paired shares."""
        up, down = ((number + 1) / (self.count + 2) for number in (self.gained, self.lost))
        doubt = 1.96 * math.sqrt((up + down - (up - down) ** 2) / (self.count + 2))
        low, high = max(up - down - doubt, -1), min(up - down + doubt, 1)
        return Estimate((self.gained - self.lost) / self.count, low, high, self.count, "+.1%")

    @property
    def word(self) -> str:
        """What the test says, at the 5% level."""
        if self.p_value >= 0.05:
            return "not clearly different"
        return "higher" if self.gained > self.lost else "lower"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Print it for a table."""

    before: Findings
    after: Findings
    clean: Difference
    robust: Difference

    @property
    def conclusive(self) -> bool:
        """False if either audit was inconclusive, so that a gain may be the attacks' failure."""
        return False not in (self.before.conclusive, self.after.conclusive)

    def __repr__(self) -> str:
        before, after = self.before, self.after
        columns = {
            "clean": (before.clean, after.clean, self.clean),
            "under attack": (before.robust, after.robust, self.robust),
        }
        table = pd.DataFrame(
            {
                name: [first, second, each.change, each.gained, each.lost, f"{each.p_value:.2g}"]
                for name, (first, second, each) in columns.items()
            },
            ["before", "after", "change", "images gained", "images lost", "p (McNemar)"],
        )
        lines = [
            f"Before: {before.settings['model_path']}. After: {after.settings['model_path']}.",
            f"On the same {len(after.images):,} images, {after.budget_in_words}.",
            table.to_string(),
            f"Accuracy under attack is {self.robust.word}. Clean accuracy is {self.clean.word}.",
        ]
        if not self.conclusive:
            lines[-1] = "INCONCLUSIVE. The attacks were not shown to work on both models."
        if _effort(before) != _effort(after):
            lines.append("Warning: the two audits made different efforts, which may explain a gap.")
        return "\n".join(lines)


def compare(before: Findings, after: Findings) -> Comparison:
    """Test whether accuracy changed, image by image. Both must have the same images and budget.

    For a random model, an image counts if it holds in most draws.
    """
    first, second = before.settings, after.settings
    if first["norm"] != second["norm"] or not math.isclose(first["epsilon"], second["epsilon"]):
        raise ValueError(
            f"The budgets differ. In the first report {before.budget_in_words}, and in the second "
            f"{after.budget_in_words}. Audit both with one epsilon and norm."
        )
    orders = [_in_order(findings, (before, after)) for findings in (before, after)]
    if [key for key, _ in orders[0]] != [key for key, _ in orders[1]]:
        raise ValueError(
            f"The reports are of different images or labels ({len(before.images):,} and "
            f"{len(after.images):,} images). Audit both on the same data, with the same count and "
            "seed. If one model was hardened on this data, audit the other with held_out."
        )

    def difference(wrong: tuple[str | None, ...], *, negated: bool) -> Difference:
        was, now = (
            np.array([(image["broken_by"] in wrong) != negated for _, image in order])
            for order in orders
        )
        return Difference(int(np.sum(now & ~was)), int(np.sum(was & ~now)), len(was))

    clean, robust = difference(("clean",), negated=True), difference((None,), negated=False)
    return Comparison(before, after, clean, robust)


def _in_order(findings: Findings, both: tuple[Findings, ...]) -> list[tuple[Any, dict[str, Any]]]:
    """Return each image under what identifies it. Older reports only hashed all images together."""
    if all("sha256" in each.images[0] for each in both):
        keys = [
            (image["sha256"], findings.class_names[image["label"]]) for image in findings.images
        ]
    elif whole := findings.settings.get("images_sha256"):
        keys = [(whole, image["name"]) for image in findings.images]
    else:
        raise ValueError(f"The report on {findings.settings['model_path']} names no images.")
    return sorted(zip(keys, findings.images, strict=True), key=lambda pair: pair[0])


def _effort(findings: Findings) -> list[Any]:
    return [findings.versions.get("protocol"), *map(findings.settings.get, ("steps", "queries"))]
