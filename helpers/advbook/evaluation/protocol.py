"""What an audit is asked to do: the attacker's budget, and how hard to try."""

import math
from dataclasses import dataclass, replace

import numpy as np

from advbook.attacks.norms import NORMS, Norm, as_norm
from advbook.batching import fitting_batch
from advbook.inputs import as_count, as_epsilon

# Raise it when a change to the ensemble or to its checks can change a figure or a verdict.
VERSION = 2
SETTINGS = ("steps", "candidates", "queries", "draws", "rounds")  # that a caller may change


@dataclass(frozen=True)
class Effort:
    """A protocol's settings for the first round. `audit` explains them.

    Attributes:
        checked: The share of the survivors of a trusted gradient that the other attacks check.
        breadth: That of the race.
        patience: How many rounds in a row must break nothing.
    """

    name: str = "standard"
    steps: int = 100
    candidates: int = 9
    queries: int = 5000
    draws: int = 20
    rounds: int = 5
    checked: float = 0.04
    breadth: float = 1.0
    patience: int = 1

    def __post_init__(self) -> None:
        for name in SETTINGS:
            count = as_count(name, getattr(self, name), minimum=2 if name == "rounds" else 1)
            object.__setattr__(self, name, count)  # a plain int

    def __str__(self) -> str:
        changed = [n for n in SETTINGS if getattr(self, n) != getattr(PROTOCOLS[self.name], n)]
        return ", ".join([self.name, *(f"{getattr(self, name):,} {name}" for name in changed)])


PROTOCOLS = {
    "quick": Effort("quick", steps=25, candidates=4, queries=1000, draws=10, checked=0.02),
    "standard": Effort(),
    "thorough": Effort(
        "thorough",
        steps=1000,
        candidates=19,
        queries=10_000,
        draws=40,
        rounds=5,
        checked=0.5,
        breadth=10,
        patience=2,
    ),
}


def as_effort(name: str, **changes: int | None) -> Effort:
    """Return the protocol of this name, with those of the changes that are not None."""
    if not isinstance(name, str) or name not in PROTOCOLS:
        raise ValueError(f"effort must be {' or '.join(map(repr, PROTOCOLS))}, not {name!r}.")
    given = {key: value for key, value in changes.items() if value is not None}
    return replace(PROTOCOLS[name], **given)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Setup:
    """The settings that all parts of an audit share."""

    epsilon: float
    norm: str = "linf"
    effort: Effort = Effort()
    seed: int = 0
    batch_size: int | None = None
    curve: bool = False
    smallest: bool = False  # the curve's search goes on under its smallest budget

    def __post_init__(self) -> None:
        as_norm(self.norm, NORMS)
        object.__setattr__(self, "epsilon", as_epsilon(self.epsilon, self.norm))  # a plain float
        as_count("seed", self.seed, minimum=0)

    @property
    def ball(self) -> Norm:
        return NORMS[self.norm]

    @property
    def budgets(self) -> list[float]:
        """Where the accuracy is reported, in order."""
        budgets = [self.epsilon * n for n in ((0, 0.25, 0.5, 1, 2) if self.curve else (0, 1))]
        if self.norm == "l0":
            return sorted({float(math.floor(budget)) for budget in budgets})
        return [min(budget, 1.0) for budget in budgets] if self.norm == "linf" else budgets

    def fitting_batch(self, images: np.ndarray) -> int:
        """Return how many of these images go in a batch."""
        return fitting_batch(images, self.batch_size)
