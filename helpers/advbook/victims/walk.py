"""A walk through a model's steps, in any framework: to record them, or to alter their gradient."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# The shape that a step gives one image, and how many earlier steps gave that shape.
Key = tuple[tuple[int | None, ...], int]
Taps = dict[Key, float]  # steps that hold class scores, each with its weight in their sum


class Step(NamedTuple):
    """An operation whose result is floats that depend on the pixels."""

    name: str
    parents: frozenset[Key]  # the nearest steps that it depends on
    flat: bool  # its gradient is zero or missing


class Record(NamedTuple):
    """One pass of a model."""

    steps: dict[Key, Step]  # in the order in which they ran
    values: dict[Key, np.ndarray]
    outputs: np.ndarray


@dataclass(frozen=True)
class Plan:
    """How to relax a model. No value changes going forward.

    Attributes:
        bridges: Going backward, each of these steps is a multiple of an earlier one.
        taps: Where to read the scores, if not from the outputs.
    """

    bridges: dict[Key, tuple[Key, float]] = field(default_factory=dict)
    taps: Taps = field(default_factory=dict)


class Walk:
    """An adapter shows this each step's result, and goes on with the tensor that it gets back.

    Args:
        plan: None records every step's values.
        detach: Copies a tensor without its gradient.
        cast: Gives one tensor the type of another.
    """

    def __init__(
        self, plan: Plan | None, detach: Callable[[Any], Any], cast: Callable[[Any, Any], Any]
    ) -> None:
        self.recording, self.plan = plan is None, plan or Plan()
        self.detach, self.cast = detach, cast
        self.steps: dict[Key, Step] = {}
        self.values: dict[Key, Any] = {}
        self.tapped: list[Any] = []
        self._counts: Counter[tuple[int | None, ...]] = Counter()
        self._sources = {source for source, _ in self.plan.bridges.values()}
        self._carriers: dict[Key, Any] = {}  # zeros, with the gradient of a source

    def visit(self, tensor: Any, shape: tuple[int | None, ...], step: Step) -> tuple[Key, Any]:
        key = shape, self._counts[shape]
        self._counts[shape] += 1
        self.steps[key] = step
        if self.recording:
            self.values[key] = self.detach(tensor)
        source, slope = self.plan.bridges.get(key, (None, 0.0))
        if source in self._carriers:
            tensor = self.detach(tensor) + slope * self.cast(self._carriers[source], tensor)
        if key in self._sources:
            self._carriers[key] = tensor - self.detach(tensor)
        if key in self.plan.taps:
            self.tapped.append(self.plan.taps[key] * tensor)
        return key, tensor
