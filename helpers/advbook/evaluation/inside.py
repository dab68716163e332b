"""Find a model's scores from before whatever hides them, and build stand-ins on them."""

import numpy as np

from advbook.attacks.boundary_normal import bisect
from advbook.victims.stand_ins import if_possible, relaxed_victim
from advbook.victims.survey import Survey
from advbook.victims.victim import Victim
from advbook.victims.walk import Plan, Taps

# The share of answers that a tap must name: nearly all, or as many as one of an ensemble does.
_ALL, _MOST = 0.97, 0.75
_MEMBERS = 3  # of an ensemble, to attack one by one


class Inside:
    """What can be seen inside a victim.

    Attributes:
        taps: The steps that hold its best scores.
        others: Further steps to attack, by a name.
    """

    def __init__(self, victim: Victim, images: np.ndarray, draws: int) -> None:
        self.victim, self.images, self.draws = victim, images, draws
        self.survey = Survey(victim.view, self._probes())
        whole, parts = self.survey.first_scores(_ALL), self.survey.first_scores(_MOST)
        self.taps = whole if whole and self.survey.are_graded(whole) else parts
        self.others: dict[str, Taps] = {}
        if len(parts) > 1:  # to sway one member may be enough
            members = [{key: weight} for key, weight in parts.items()][:_MEMBERS]
            self.others = {f"member {n}": member for n, member in enumerate(members, 1)}
            self.others["all members"] = parts

    def hides_scores(self) -> bool:
        """Say whether the taps are more than a multiple of the model's own logits."""
        if not self.taps or not self.victim.classes:
            return bool(self.taps)
        inner = self.survey.tapped(self.taps)
        outer = self.victim.view.form.logits(self.survey.outputs.astype(float)).clip(-1e30, 1e30)
        if inner.shape != outer.shape:
            return True
        inner, outer = (scores - scores.max(axis=1, keepdims=True) for scores in (inner, outer))
        factor = np.median(inner[outer < 0] / outer[outer < 0]) if outer.any() else 0
        return not np.allclose(inner, factor * outer, rtol=1e-3, atol=1e-3)

    def stand_in(self, plan: Plan) -> Victim | None:
        """Return the plan's stand-in, unless it cannot be built or gives other answers."""

        def build() -> Victim | None:
            traces = 1 if self.victim.traced else self.draws
            guide = relaxed_victim(self.victim, self.survey, plan, agreeing=True, traces=traces)
            decisions = self.victim.predict(self.images, len(self.images))
            agrees = (guide.logits(self.images).argmax(axis=1) == decisions) | (decisions < 0)
            return guide if self.draws > 1 or agrees.mean() > 0.9 else None

        return if_possible(build)

    def _probes(self) -> np.ndarray:
        """Return the images, noise, blends, and pairs from the two sides of a boundary.

        No step names all their answers by luck, and nor does one that holds a part of the scores.
        """
        noise = np.random.default_rng(0).random((8, *self.images.shape[1:]), np.float32)
        others = np.concatenate([np.roll(self.images, 1, axis=0), noise.round()])
        starts = np.resize(self.images, others.shape)

        def decide(batch: np.ndarray) -> np.ndarray:
            return self.victim.predict(batch, len(self.images))

        labels = decide(starts)
        rows = np.flatnonzero(decide(others) != labels)[:8]
        pairs = bisect(decide, starts[rows], others[rows], labels[rows])
        return np.concatenate([noise[:4], (starts + others) / 2, *pairs, self.images])
