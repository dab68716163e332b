"""The one loop: attack the images that still stand, judge, and keep the worst case."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from advbook import models
from advbook.attacks.norms import within
from advbook.evaluation import sequels
from advbook.evaluation.guides import Guides
from advbook.evaluation.judge import Judge, Worst
from advbook.evaluation.protocol import Setup
from advbook.evaluation.rounds import Rounds
from advbook.evaluation.stages import Attack, Stages, opening, usual_names
from advbook.inputs import as_labels
from advbook.precision import without_tf32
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


class Probes(NamedTuple):
    """What the model does that was not seen through, what was, and whether it is random."""

    doubts: list[str]
    notes: list[str]
    random: bool

    @classmethod
    def joined(cls, parts: list["Probes"]) -> "Probes":
        """Return all that was found in any of the parts of an audit."""
        doubts, notes, random = zip(*parts, strict=True)
        return cls([*dict.fromkeys(chain(*doubts))], [*dict.fromkeys(chain(*notes))], any(random))


class Ensemble:
    """The attacks of `audit`, fitted to a model once so that they can run on batch after batch.

    The first of `images` serve to probe the model, and to train the copy for transfer. Probing
    waits until an image withstands the opening attack, since only survivors need evidence.
    TF32 is off for the attacks as for the checks, so that what they find holds before the judge.
    """

    @without_tf32()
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
        self.random = bool(self.judge.random)
        has_gradient = self.victim.classes and not self.victim.black_box
        self.opens = bool(has_gradient and not self.random and detector is None)
        self.probed = False
        self._stages: Stages | None = None

    @without_tf32()
    def probe(self) -> Stages:
        """Return the attacks that suit the model. The first call finds them out."""
        if self._stages is None:
            random, detector = self.judge.model_is_random, self.judge.detector
            guides = Guides(self.victim, self.first, self.setup, self.classes, random=random)
            self._stages = Stages(
                self.model, guides, self.first, detector, self.extra_attacks, self.source
            )
        self.probed = True
        return self._stages

    @property
    def probes(self) -> Probes:
        """What the probes have found, if they were needed."""
        if not self.probed:
            return Probes([], [], self.random)
        guides = self.probe().guides
        return Probes(list(guides.doubts), list(guides.notes), self.random)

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

    @without_tf32()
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

        rounds, distances = self._rounds(worst), np.full(len(images), np.inf)
        late, eight_bit = np.zeros((2, len(images)), bool)
        if self.setup.epsilon:
            rounds.first()
            if self.setup.curve:
                distances = self._curve(worst)
            late = rounds.later()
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
            gripped=~stands | rounds.gripped(stands),
            distance=np.select([stands, broken_by > 0], [distances, np.minimum(distances, sizes)]),
            eight_bit=eight_bit & (broken_by > 0),
        )

    def _rounds(self, worst: Worst) -> Rounds:
        return Rounds(worst, self.probe, opens=self.opens)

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
                self._rounds(other).first()
                distances[rows[other.errors >= 0.5]] = budget
        return distances
