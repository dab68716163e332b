"""The one loop: attack the images that still stand, judge, and keep the worst case."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from advbook import models
from advbook.attacks.norms import within
from advbook.batching import fitting_batch
from advbook.evaluation import sequels
from advbook.evaluation.evidence import gripped
from advbook.evaluation.guides import Guides
from advbook.evaluation.judge import Judge, Worst
from advbook.evaluation.protocol import Setup
from advbook.evaluation.stages import Attack, Stage, Stages, Trial, opening, usual_names
from advbook.inputs import as_labels
from advbook.victims.defence import Detector
from advbook.victims.victim import Victim

STANDING = -1  # in `Fates.broken_by`


class Fates(NamedTuple):
    """What became of each image. A share is one of a random model's draws, or else 0 or 1."""

    clean: np.ndarray  # the share that is right and accepted, with no attack
    robust: np.ndarray  # the share that is right or rejected, on the worst example
    worst_of_10: np.ndarray  # that holds in each of ten draws
    broken_by: np.ndarray  # 0 for no attack, the attack's place from 1, or STANDING
    late: np.ndarray  # it fell in the last round that there was effort for
    gripped: np.ndarray  # it fell, or the attacks were shown to work on it
    distance: np.ndarray  # the size of the smallest perturbation that won, or infinity
    eight_bit: np.ndarray  # an attack broke it, and its example is in whole levels of 255

    def withstood(self, budgets: list[float]) -> np.ndarray:
        """Return how many of the budgets each image withstands."""
        attacked = [~within(self.distance, budget) for budget in budgets if budget]
        return (self.broken_by != 0) * (np.sum(attacked, axis=0) + budgets.count(0)).astype(int)


class Ensemble:
    """The attacks of `audit`, fitted to a model once so that they can run on batch after batch.

    The first of `images` serve to probe the model, and to train the copy for transfer. Probing
    waits until an image withstands the opening attack, since only survivors need evidence.
    """

    def __init__(
        self,
        model: models.Classifier,
        images: np.ndarray,
        labels: np.ndarray,
        setup: Setup,
        *,
        detector: Detector | None = None,
        extra_attacks: Mapping[str, Attack] | None = None,
        source: models.Classifier | None = None,
    ) -> None:
        self.model, self.first, self.setup = model, images[:300], setup
        self.extra_attacks, self.source = extra_attacks or {}, source
        self.victim = Victim(model, images, setup.batch_size)  # afresh: an old trace may be stale
        as_labels(labels, len(images), self.victim.classes or None)
        self.classes = int(labels.max()) + 1
        self.judge = Judge(self.victim, detector, images, setup)
        self.random = self.judge.random
        has_gradient = self.victim.classes and not self.victim.black_box
        self.opens = bool(has_gradient and not self.random and detector is None)
        self._stages: Stages | None = None

    def probe(self) -> Stages:
        """Return the attacks that suit the model. The first call finds them out."""
        if self._stages is None:
            random, detector = self.judge.model_is_random, self.judge.detector
            guides = Guides(self.victim, self.first, self.setup, self.classes, random=random)
            self._stages = Stages(
                self.model, guides, self.first, detector, self.extra_attacks, self.source
            )
        return self._stages

    @property
    def probed(self) -> bool:
        return self._stages is not None

    def attacks(self, attempts: Mapping[str, np.ndarray] | None = None) -> list[str]:
        """Return the names of the attacks, in order. Probing may add to them."""
        if not self.setup.epsilon:
            return list(attempts or {})
        own = usual_names(self.setup, self.source is not None, self.extra_attacks)
        if self.probed:
            own = [stage.name for stage in self.probe().of_round(self.setup, 0)]
        first = [opening(self.victim, self.setup).name] if self.opens else []
        last = [sequels.FMN] if self.setup.curve else []
        ours = [*first, *own[:-1], *last, own[-1]]
        given = [*(attempts or {}), *self.extra_attacks]
        names = ["clean", *(attempts or {}), *dict.fromkeys(ours)]
        if len(set(names)) < len(names) or any(ours.count(name) > 1 for name in given):
            raise ValueError(f"Each attack needs a name of its own, and one of {given} is taken.")
        return names[1:]

    def run(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        attempts: Mapping[str, np.ndarray] | None = None,
    ) -> tuple[Worst, Fates]:
        """Return each image's worst case and its fate. `attempts` are judged first.

        After a round on all images, those nearest to falling get as much effort again, and so on,
        until a round breaks none.
        """
        self.attacks(attempts)  # refuses a name that is taken, before any work
        worst = Worst(self.judge, images, labels, self.setup)
        if not self.opens and self.setup.epsilon:
            worst.score_with(self.probe().guides.scorer)
        for name, examples in (attempts or {}).items():
            worst.offer(rows := worst.open, examples[rows], name)

        contest, distances = _Contest(self, worst), np.full(len(images), np.inf)
        late, eight_bit = np.zeros((2, len(images)), bool)
        if self.setup.epsilon:
            contest.first_round()
            if self.setup.curve:
                distances = self._curve(worst)
            late = contest.later_rounds()
            eight_bit = sequels.to_8_bits(worst, self._guide())

        holds = worst.errors[None] == 0
        if self.random:  # on fresh draws, since the examples were chosen for their luck too
            outcomes = self.judge.ask(worst.examples, labels)
            holds = ~outcomes.wrong | outcomes.rejected
        robust, names = holds.mean(axis=0), ["clean", *self.attacks(attempts)]
        stands = robust >= 0.5
        broken_by = np.where(stands, STANDING, [names.index(author) for author in worst.author])
        sizes = self.setup.ball.size(worst.examples - images)
        distances[stands & within(distances, self.setup.epsilon)] = np.inf  # a lucky draw
        return worst, Fates(
            clean=(~worst.clean.wrong & ~worst.clean.rejected).mean(axis=0),
            robust=robust,
            worst_of_10=holds[:10].all(axis=0),
            broken_by=broken_by,
            late=late,
            gripped=~stands | contest.gripped(stands),
            distance=np.select([stands, broken_by > 0], [distances, np.minimum(distances, sizes)]),
            eight_bit=eight_bit & (broken_by > 0),
        )

    def _guide(self) -> Victim | None:
        """Return the best gradient that there is, if any."""
        if not self.probed:
            return self.victim
        return next(reversed(self.probe().guides.gradients.values()), None)

    def _curve(self, worst: Worst) -> np.ndarray:
        """Return the smallest perturbations. FMN alone will do only where a gradient is trusted."""
        distances = sequels.smallest_perturbations(worst, self._guide())
        if not self.probed or self.probe().trusted:
            return distances
        epsilon = self.setup.epsilon
        for budget in sorted({*self.setup.budgets} - {0, epsilon}, reverse=True):
            undecided = (worst.errors < 0.5) == (budget > epsilon)
            rows = np.flatnonzero(undecided & ~within(distances, budget))
            if rows.size:
                setup = replace(self.setup, epsilon=budget)
                other = Worst(self.judge, worst.images[rows], worst.labels[rows], setup)
                _Contest(self, other).first_round()
                distances[rows[other.errors >= 0.5]] = budget
        return distances


class _Contest:
    """The rounds of an ensemble on some images, at one budget."""

    def __init__(self, ensemble: Ensemble, worst: Worst) -> None:
        self.ensemble, self.worst, self.setup = ensemble, worst, worst.setup
        self.checks: list[tuple[Stage, Trial]] = []  # still to run, each with its trial
        self.taken_over: set[str] = set()  # the checks that found what the gradients had missed
        self.grip = np.full(len(worst.images), np.nan)
        self.handful = max(fitting_batch(worst.images) // 6, 2)  # 21 if they are small

    def first_round(self) -> None:
        worst = self.worst
        if self.ensemble.opens:
            self._attack(opening(self.ensemble.victim, self.setup), worst.open)
        if worst.open.size:
            worst.score_with(self.ensemble.probe().guides.scorer)
            for stage in self.ensemble.probe().of_round(self.setup, 0):
                if stage.trial:
                    self.checks.append((stage, stage.trial))
                else:
                    self._attack(stage, worst.open)

    def later_rounds(self) -> np.ndarray:
        """Attack the nearest quarter, then eighth, and so on. Say which fell in the last round."""
        worst = self.worst
        late, dry = np.zeros(len(worst.images), bool), 0
        for number in range(1, self.setup.effort.rounds):
            before, standing = worst.errors.copy(), worst.nearest_first()
            fewest = max(self.handful // min(number, 3), 4 * late.sum(), 1)
            rows = np.sort(standing[: max(len(standing) // 2 ** (number + 1), fewest)])
            for stage in self.ensemble.probe().of_round(self.setup, number) if rows.size else []:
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
            self.grip[rows] = gripped(self.ensemble.probe(), self.setup, *given)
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
            self._attack(stage, order[: 4 * count])
        if worst.errors[others].any() or far_nearer.mean() > 0.25:
            self.taken_over.add(stage.name)
            self._attack(stage, order)

    def _attack(self, stage: Stage, rows: np.ndarray) -> None:
        worst = self.worst
        rows = rows[(worst.errors[rows] < 1) & (worst.fooled[rows] | (not stage.hides))]
        if rows.size:
            found = stage.attempt(worst.images[rows], worst.labels[rows], worst.examples[rows])
            worst.offer(rows, found, stage.name)
