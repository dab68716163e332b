"""What an audit found."""

from dataclasses import dataclass

import numpy as np

from advbook.evaluation.intervals import Estimate, rate


@dataclass(frozen=True)
class Report:
    """The result of `audit`. Print it for a summary.

    Attributes:
        adversarial_images: Each image's worst case, within the budget.
        standing: For "clean" and then each attack in turn, which images are still right after it.
        warnings: Signs that the model misleads attacks, in plain words.
    """

    epsilon: float
    norm: str
    adversarial_images: np.ndarray
    standing: dict[str, np.ndarray]
    warnings: list[str]

    @property
    def clean(self) -> Estimate:
        """Accuracy with no attack, with its 95% interval."""
        return rate(self.standing["clean"])

    @property
    def robust(self) -> Estimate:
        """Accuracy under all the attacks, with its 95% interval. A better attack may lower it."""
        return rate([*self.standing.values()][-1])

    @property
    def clean_accuracy(self) -> float:
        """`clean`, as a plain share."""
        return self.clean.value

    @property
    def robust_accuracy(self) -> float:
        """`robust`, as a plain share."""
        return self.robust.value

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `robust_accuracy`."""
        return self.robust.low, self.robust.high

    @property
    def added(self) -> dict[str, int]:
        """How many images each attack broke that those before it had not."""
        lost = -np.diff([flags.sum() for flags in self.standing.values()])
        return dict(zip([*self.standing][1:], lost.tolist(), strict=True))

    def __str__(self) -> str:
        lines = [
            f"{self.clean.count:,} images, {self.norm} budget {self.epsilon:g}",
            f"Clean accuracy:  {self.clean}",
            f"Robust accuracy: {self.robust}",
            *(f"  {name} broke {count}" for name, count in self.added.items()),
        ]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])
