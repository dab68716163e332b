"""Choose what to search with: scores that show progress, and gradients that have earned trust."""

from functools import cached_property

import numpy as np

from advbook.attacks.norms import PIXELS, unit
from advbook.batching import fitting_batch
from advbook.evaluation import checks
from advbook.evaluation.inside import Inside
from advbook.evaluation.protocol import Setup
from advbook.victims.averaged import MeanVictim
from advbook.victims.defence import Bypass, defences_in
from advbook.victims.graph import GATE
from advbook.victims.numpy_function import NumPyAdapter
from advbook.victims.stand_ins import if_possible
from advbook.victims.survey import Survey
from advbook.victims.victim import Victim
from advbook.victims.walk import Plan

EXACT = 0.9  # the correlation with finite differences from which a gradient is the model's own
_PROBED = 32  # images, or fewer if they are large
_UNDERFLOW = 87  # with a margin of this many logits, every other probability is 0 in float32


class Guides:
    """What the attacks search with, found by probing a victim on some images.

    `classes` is how many the labels have, for a model that does not tell.

    Attributes:
        scorer: Gives the model's answers, with the most telling scores that can be had.
        gradients: The victims for gradient attacks, by a suffix for the attack's name.
        exact: One of them agrees with finite differences on most images.
        sighted: One of them at least leads downhill, on most images.
        rejects: The model answers -1 for some images.
        notes: What the model does that was seen through.
        doubts: What it does that was not.
    """

    def __init__(
        self, victim: Victim, images: np.ndarray, setup: Setup, classes: int, *, random: bool
    ) -> None:
        self.victim, self.setup, self.random = victim, setup, random
        self.images = images[: min(max(fitting_batch(images), 8), _PROBED)]
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.size = setup.fitting_batch(images)
        batch = self.images[: self.size]
        self.draws = setup.effort.draws if self.random else 1

        self.rejects = not victim.classes and bool((victim.predict(self.images) < 0).any())
        self.inside = self.inner = None
        if not victim.view.adapter.black_box:
            self.inside = if_possible(lambda: Inside(victim, batch, self.draws))
        if self.inside:
            self.rejects |= not victim.classes and bool((self.inside.survey.outputs < 0).any())
            if self.inside.hides_scores():
                self.inner = self.inside.stand_in(Plan(taps=self.inside.taps))
        self.one_draw = self.inner or (victim if victim.classes else self._one_hot(classes))
        self.scorer = self._averaged(self.one_draw)
        self.gradients: dict[str, Victim] = {}
        self.exact = self.sighted = self.defended = False
        self.bypass: Bypass | None = None

        self._note_outputs(batch)
        if setup.epsilon > 0:
            self._choose_gradients()
            self._ask_defences(batch)
        if checks.depends_on_batch(self.one_draw.logits, batch) or (
            self.inner and victim.classes and checks.depends_on_batch(victim.logits, batch)
        ):
            self.doubts.append(
                "The model's scores for an image depend on the other images in its batch, so an "
                "image has no one answer to attack. Run it in inference mode, without statistics "
                "of the batch."
            )

    @property
    def trusted(self) -> bool:
        """Whether a gradient is the model's own, and nothing is known that could hide from it."""
        suspect = self.random or self.rejects or self.defended or self.doubts
        return self.exact and self.sighted and not suspect

    @cached_property
    def estimate(self) -> Victim:
        """The scorer with a gradient from finite differences."""
        return Victim(NumPyAdapter(self.one_draw.logits, self.size), self.images)

    @cached_property
    def trusty_scores(self) -> bool:
        """Whether the scores say anything about how near a boundary is."""
        return checks.scores_track_boundary(self.scorer, self.images, self.setup, self.size)

    def decide(self, images: np.ndarray) -> np.ndarray:
        """Return the model's classes for one batch, by the quickest way."""
        if self.victim.classes:
            return self.one_draw.logits(images).argmax(axis=1)
        return self.victim.predict(images, self.size)

    def _choose_gradients(self) -> None:
        """Keep the model's own gradient if it is any good, and each stand-in that adds to it."""
        landscape = checks.Landscape(self.scorer, self.images, self.setup, self.size)
        kept: dict[str, tuple[Victim, checks.Grip]] = {}

        def offer(suffix: str, guide: Victim | None, *, always: bool = False) -> bool:
            averaged = guide and self._averaged(guide)
            grip = averaged and if_possible(lambda: landscape.grip(averaged))
            if not averaged or averaged.black_box or not grip or not grip.gradient.any():
                return False
            others = [other for _, other in kept.values()]
            if any(_same(grip.gradient, other.gradient) for other in others):
                return False
            if not always and not all(_better(grip, other) for other in others):
                return False
            kept[suffix] = averaged, grip
            return True

        def complete(grip: checks.Grip) -> bool:
            return not landscape.misses_values(grip.gradient, random=self.random)

        def perfect() -> bool:
            grips = (grip for _, grip in kept.values())
            return any(np.quantile(grip.coarse, 0.1) > 0.98 and complete(grip) for grip in grips)

        if self.victim.classes and not self.victim.black_box:
            offer("", self.victim)
        if inside := self.inside:
            plan = inside.survey.plan(inside.taps)
            if plan.bridges or self.inner or not perfect():
                suffix = " with BPDA" if plan.bridges else " on inner scores"
                if offer(suffix, inside.stand_in(plan), always=bool(self.inner)):
                    self._note_bridges(inside.survey, plan)
            if not perfect():
                offer(" smoothed", inside.stand_in(inside.survey.plan(inside.taps, smooth=True)))
            for name, taps in inside.others.items():
                offer(f" on {name}", inside.stand_in(inside.survey.plan(taps)), always=True)

        best_gain = max((grip.gain.mean() for _, grip in kept.values()), default=0)
        for suffix, (guide, grip) in kept.items():
            exact = np.median(grip.agreement) >= EXACT
            if exact or (grip.useful.any() and grip.gain.mean() >= best_gain / 2):
                self.gradients[suffix] = guide
            if suffix in self.gradients and complete(grip):
                self.exact |= bool(exact)
                self.sighted |= bool(np.mean(grip.useful | (grip.agreement >= EXACT)) >= 0.5)
        if [*self.gradients] == [" on inner scores"]:
            self.gradients = {"": self.gradients[" on inner scores"]}
        self.sighted = self.sighted and self.trusty_scores

    def _ask_defences(self, batch: np.ndarray) -> None:
        """Take the stand-ins and the bypass that a defence offers, from inside any wrapper."""
        defences = defences_in(self.victim.view, batch)
        self.defended = bool(defences)
        for defence, is_whole in defences.items():
            if is_whole:
                self.bypass = defence.bypass()
                for name, model in defence.stand_ins().items():
                    self.gradients[f" with {name}"] = Victim(model, batch)
        steps = self.inside.survey.steps.values() if self.inside else []
        gated = any(step.name == GATE for step in steps) and any(step.flat for step in steps)
        if not self.bypass and (gated or any(defence.bypass() for defence in defences)):
            self.doubts.append(
                "The model lets some images go around a defence, and the audit cannot reach the "
                "switch to attack it. Audit the defence itself, with nothing around it."
            )

    def _one_hot(self, classes: int) -> Victim:
        """Return scores for a model that names classes only. The last stands for any other."""
        rows = np.eye(classes + 1, dtype=np.float32)
        adapter = NumPyAdapter(lambda x: rows[self.victim.predict(x).clip(-1, classes)], self.size)
        return Victim(adapter, self.images)

    def _averaged(self, guide: Victim) -> Victim:
        return MeanVictim(guide, self.draws) if self.random else guide

    def _note_outputs(self, batch: np.ndarray) -> None:
        if self.inner:
            self.notes.append(
                "The attacks used the scores inside the model, before its last steps."
            )
        elif self.victim.black_box or not self.victim.classes:
            self.notes.append("The model can only be asked, so the attacks used queries alone.")
        if self.victim.classes and not self.victim.view.from_logarithms:
            margins = np.diff(np.sort(self.victim.logits(batch), axis=1)[:, -2:])
            if (saturated := np.mean(margins > _UNDERFLOW)) >= 0.05:
                self.notes.append(
                    f"The model is overconfident: on {saturated:.0%} of the images tried, the "
                    "gradient of cross-entropy underflows. The audit's losses do not."
                )

    def _note_bridges(self, survey: Survey, plan: Plan) -> None:
        steps = [survey.steps[key] for key in plan.bridges]
        if flat := ", ".join(sorted({step.name for step in steps if step.flat})):
            self.notes.append(
                f"The model has steps with no gradient ({flat}). The attacks went through by BPDA."
            )


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two gradients point the same way on every image."""
    return bool((np.abs(unit(first) - unit(second)).max(axis=PIXELS) < 1e-3).all())


def _better(grip: checks.Grip, other: checks.Grip) -> bool:
    further = grip.gain.mean() > other.gain.mean() + 0.02 * abs(other.gain.mean())
    return bool(further or grip.agreement.mean() > other.agreement.mean() + 0.05)
