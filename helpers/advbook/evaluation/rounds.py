"""Share an audit's effort out: which attack gets which images, and when to stop."""

from collections.abc import Callable

import numpy as np

from advbook.batching import fitting_batch
from advbook.evaluation.evidence import gripped
from advbook.evaluation.judge import Worst
from advbook.evaluation.stages import Stage, Stages, Trial, opening


class Rounds:
    """The rounds of an ensemble on some images, at one budget.

    `probe` returns the attacks, and `opens` says whether a short one may run before it is called.
    """

    def __init__(self, worst: Worst, probe: Callable[[], Stages], *, opens: bool) -> None:
        self.worst, self.setup, self.probe, self.opens = worst, worst.setup, probe, opens
        self.checks: list[tuple[Stage, Trial]] = []  # still to run, each with its trial
        self.taken_over: set[str] = set()  # the checks that found what the gradients had missed
        self.grip = np.full(len(worst.images), np.nan)
        self.handful = max(fitting_batch(worst.images) // 6, 2)  # 21 if they are small

    def first(self) -> None:
        worst = self.worst
        if self.opens:
            self._attack(opening(worst.judge.victim, self.setup), worst.open)
        if worst.open.size:
            worst.score_with(self.probe().guides.scorer)
            for stage in self.probe().of_round(self.setup, 0):
                if stage.trial:
                    self.checks.append((stage, stage.trial))
                else:
                    self._attack(stage, worst.open)

    def later(self) -> np.ndarray:
        """Attack the nearest quarter, then eighth, and so on. Say which fell in the last round."""
        worst = self.worst
        late, dry = np.zeros(len(worst.images), bool), 0
        for number in range(1, self.setup.effort.rounds):
            before, standing = worst.errors.copy(), worst.nearest_first()
            fewest = max(self.handful // min(number, 3), 4 * late.sum(), 1)
            rows = np.sort(standing[: max(len(standing) // 2 ** (number + 1), fewest)])
            for stage in self.probe().of_round(self.setup, number) if rows.size else []:
                if not stage.trial or stage.name in self.taken_over:
                    self._attack(stage, rows)
            while self.checks and worst.standing.size:  # once, when the race has had two tries
                self._check(*self.checks.pop(0))
            late = worst.errors - before >= 0.5
            dry = 0 if late.any() else dry + 1
            if dry == self.setup.effort.patience:
                break
        return late

    def gripped(self, asked: np.ndarray) -> np.ndarray:
        """Say on which images the attacks have a grip. Only those `asked` are looked at."""
        worst, rows = self.worst, np.flatnonzero(asked & np.isnan(self.grip))
        if rows.size and self.setup.epsilon:
            given = worst.images[rows], worst.labels[rows], worst.examples[rows], worst.fooled[rows]
            self.grip[rows] = gripped(self.probe(), self.setup, *given)
        return self.grip != 0

    def _check(self, stage: Stage, trial: Trial) -> None:
        """Try an attack on a share of the survivors. It takes over if it finds what was missed."""
        worst, rng = self.worst, np.random.default_rng(self.setup.seed)
        order, has_grip = worst.nearest_first(), self.gripped(worst.errors < 0.5)
        count = max(round(self.setup.effort.checked * len(order)), self.handful)
        nearest, others = order[: count // 2], rng.permutation(order[count // 2 :])
        share = np.union1d(order[~has_grip[order]], [*nearest, *others[: count - len(nearest)]])

        before = worst.nearness[share]
        self._attack(stage._replace(run=trial.on_a_share), share)
        gain = worst.nearness[share] - before
        far_nearer = (gain > -before / 2) & (gain > (before - worst.clean_nearness[share]) / 10)
        if trial.on_all:
            self._attack(stage._replace(run=trial.on_all), order)
        if worst.errors[nearest].any():  # a near miss may fall by luck, so try the next nearest
            self._attack(stage._replace(run=trial.on_a_share), order[len(nearest) : 3 * count])
        if worst.errors[others].any() or far_nearer.mean() > 0.25:
            self.taken_over.add(stage.name)
            self._attack(stage, order)

    def _attack(self, stage: Stage, rows: np.ndarray) -> None:
        worst = self.worst
        rows = rows[(worst.errors[rows] < 1) & (worst.fooled[rows] | (not stage.hides))]
        if rows.size:
            found = stage.attempt(worst.images[rows], worst.labels[rows], worst.examples[rows])
            worst.offer(rows, found, stage.name)
