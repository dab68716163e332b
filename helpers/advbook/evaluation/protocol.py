"""What an audit is asked to do: the attacker's budget, and how hard to try."""

from dataclasses import dataclass

import numpy as np

from advbook.attacks.norms import Norm, as_norm
from advbook.batching import fitting_batch
from advbook.inputs import as_count, as_epsilon

# Raise it when a change to the ensemble or to its checks can change a figure or a verdict.
VERSION = 1


@dataclass(frozen=True)
class Effort:
    """The settings of the first round. `audit` explains each."""

    steps: int = 100
    candidates: int = 9
    queries: int = 5000
    draws: int = 20
    rounds: int = 5

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            as_count(name, count, minimum=2 if name == "rounds" else 1)

    def __str__(self) -> str:
        return f"{self.steps:,} steps, {self.candidates} targets, {self.queries:,} queries"


@dataclass(frozen=True)
class Setup:
    """The settings that all parts of an audit share."""

    epsilon: float
    norm: str = "linf"
    effort: Effort = Effort()
    seed: int = 0
    batch_size: int | None = None

    def __post_init__(self) -> None:
        as_norm(self.norm)
        object.__setattr__(self, "epsilon", as_epsilon(self.epsilon, self.norm))  # a plain float
        as_count("seed", self.seed, minimum=0)

    @property
    def ball(self) -> Norm:
        return as_norm(self.norm)

    def fitting_batch(self, images: np.ndarray) -> int:
        """Return how many of these images go in a batch."""
        return fitting_batch(images, self.batch_size)
