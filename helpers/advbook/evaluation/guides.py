"""Choose what to search with: scores that show progress, and gradients that have earned trust."""

from functools import cached_property

import numpy as np

from advbook.attacks.norms import PIXELS, unit
from advbook.evaluation import checks
from advbook.evaluation.protocol import Setup
from advbook.victims.averaged import MeanVictim
from advbook.victims.defence import Bypass, defences_in
from advbook.victims.graph import GATE
from advbook.victims.numpy_function import NumPyAdapter
from advbook.victims.stand_ins import if_possible, relaxed_victim
from advbook.victims.survey import Survey
from advbook.victims.victim import Victim, as_victim
from advbook.victims.walk import Plan

EXACT = 0.9  # the correlation with finite differences from which a gradient is the model's own
_PROBED = 32  # images
_MOST_VOICES = 3  # members of an ensemble to attack one by one
_UNDERFLOW = 87  # with a margin of this many logits, every other probability is 0 in float32


class Guides:
    """What the attacks search with, found by probing a victim on some images.

    `classes` is how many the labels have, for a model that does not tell.

    Attributes:
        scorer: Gives the model's answers, with the most telling scores that can be had.
        gradients: The victims for gradient attacks, by a suffix for the attack's name.
        exact: One of them agrees with finite differences on most images.
        sighted: One of them at least leads downhill, on most images.
        notes: What the model does that was seen through.
        doubts: What it does that was not.
    """

    def __init__(self, victim: Victim, images: np.ndarray, setup: Setup, classes: int = 2) -> None:
        self.victim, self.setup, self.images = victim, setup, images[:_PROBED]
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.size = setup.fitting_batch(images)
        batch = self.images[: self.size]
        self.random = checks.is_random(victim.view.answers, batch)
        self.draws = setup.effort.draws if self.random else 1

        self.survey = None if victim.black_box else if_possible(self._survey)
        self.taps = self.survey.first_scores if self.survey else {}
        self.inner = self._relaxed(Plan(taps=self.taps)) if self._hides_scores() else None
        self.one_draw = self.inner or (victim if victim.classes else self._one_hot(classes))
        self.scorer = self._averaged(self.one_draw)
        self.gradients: dict[str, Victim] = {}
        self.exact = self.sighted = False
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

    @cached_property
    def estimate(self) -> Victim:
        """The scorer with a gradient from finite differences."""
        return Victim(NumPyAdapter(self.one_draw.logits, self.size), self.images)

    @cached_property
    def trusty_scores(self) -> bool:
        """Whether the scores say anything about how near a boundary is."""
        return checks.scores_track_boundary(self.scorer, self.images, self.setup, self.size)

    def _choose_gradients(self) -> None:
        """Keep the model's own gradient if it is any good, and each stand-in that adds to it."""
        landscape = checks.Landscape(self.scorer, self.images, self.setup, self.size)
        kept: dict[str, tuple[Victim, checks.Grip]] = {}

        def offer(suffix: str, guide: Victim | None, *, always: bool = False) -> bool:
            averaged = guide and self._averaged(guide)
            grip = averaged and if_possible(lambda: landscape.grip(averaged))
            if not averaged or not grip or not grip.gradient.any():
                return False
            others = [other for _, other in kept.values()]
            if any(_same(grip.gradient, other.gradient) for other in others):
                return False
            if not always and not all(_better(grip, other) for other in others):
                return False
            kept[suffix] = averaged, grip
            return True

        def perfect() -> bool:
            return any(np.quantile(grip.coarse, 0.1) > 0.98 for _, grip in kept.values())

        if self.victim.classes and not self.victim.black_box:
            offer("", self.victim)
        for suffix, smooth in {" with BPDA": False, " smoothed": True}.items():
            if self.survey is None or (perfect() and (smooth or not self.inner)):
                break
            plan = self.survey.plan(self.taps, smooth=smooth)
            suffix = suffix if plan.bridges else " on inner scores"
            if offer(suffix, self._relaxed(plan), always=bool(self.inner) and not smooth):
                self._note_bridges(plan)

        if self.survey and len(self.taps) > 1:  # to sway one voice of an ensemble may be enough
            for number, (key, weight) in enumerate([*self.taps.items()][:_MOST_VOICES], 1):
                plan = self.survey.plan({key: weight})
                offer(f" on member {number}", self._relaxed(plan), always=True)

        best_gain = max((grip.gain.mean() for _, grip in kept.values()), default=0)
        for suffix, (guide, grip) in kept.items():
            exact = np.median(grip.agreement) >= EXACT
            if exact or (grip.useful.any() and grip.gain.mean() >= best_gain / 2):
                self.gradients[suffix] = guide
                self.exact |= bool(exact)
                self.sighted |= bool(np.mean(grip.useful | (grip.agreement >= EXACT)) >= 0.5)
        if [*self.gradients] == [" on inner scores"]:
            self.gradients = {"": self.gradients[" on inner scores"]}
        self.sighted = self.sighted and self.trusty_scores

    def _ask_defences(self, batch: np.ndarray) -> None:
        """Take the stand-ins and the bypass that a defence offers, from inside any wrapper."""
        defences = defences_in(self.victim.view, batch)
        for defence, is_whole in defences.items():
            if is_whole:
                self.bypass = defence.bypass()
                for name, model in defence.stand_ins().items():
                    self.gradients[f" with {name}"] = as_victim(model, batch)
        steps = self.survey.steps.values() if self.survey else []
        gated = any(step.name == GATE for step in steps) and any(step.flat for step in steps)
        if not self.bypass and (gated or any(defence.bypass() for defence in defences)):
            self.doubts.append(
                "The model lets some images go around a defence, and the audit cannot reach the "
                "switch to attack it. Audit the defence itself, with nothing around it."
            )

    def _survey(self) -> Survey:
        # Blends and noise get other answers, so that no step names all of them by luck.
        blends = (self.images + np.roll(self.images, 1, axis=0)) / 2
        noise = np.random.default_rng(0).random((4, *self.images.shape[1:]), np.float32)
        return Survey(
            self.victim.view, np.concatenate([noise, blends[: self.size], self.images[: self.size]])
        )

    def _hides_scores(self) -> bool:
        """Say whether the first scores inside the model are more than a multiple of its logits."""
        if not self.survey or not self.taps or not self.victim.classes:
            return bool(self.taps)
        inner = self.survey.tapped(self.taps)
        outer = self.victim.view.form.logits(self.survey.outputs.astype(float)).clip(-1e30, 1e30)
        if inner.shape != outer.shape:
            return True
        inner, outer = (scores - scores.max(axis=1, keepdims=True) for scores in (inner, outer))
        factor = np.median(inner[outer < 0] / outer[outer < 0]) if outer.any() else 0
        return not np.allclose(inner, factor * outer, rtol=1e-3, atol=1e-3)

    def _relaxed(self, plan: Plan) -> Victim | None:
        """Return the plan's stand-in, unless it cannot be built or gives other answers."""

        def build() -> Victim | None:
            assert self.survey is not None
            traces = 1 if self.victim.traced else self.draws
            guide = relaxed_victim(self.victim, self.survey, plan, agreeing=True, traces=traces)
            batch = self.images[: self.size]
            agrees = guide.logits(batch).argmax(axis=1) == self.victim.predict(batch)
            return guide if self.random or agrees.mean() > 0.9 else None

        return if_possible(build)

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
            self.notes.append("The model can only be asked, so its gradient was estimated.")
        if self.victim.classes and not self.victim.view.from_logarithms:
            margins = np.diff(np.sort(self.victim.logits(batch), axis=1)[:, -2:])
            if (saturated := np.mean(margins > _UNDERFLOW)) >= 0.05:
                self.notes.append(
                    f"The model is overconfident: on {saturated:.0%} of the images tried, the "
                    "gradient of cross-entropy underflows. The audit's losses do not."
                )

    def _note_bridges(self, plan: Plan) -> None:
        assert self.survey is not None
        steps = [self.survey.steps[key] for key in plan.bridges]
        if flat := ", ".join(sorted({step.name for step in steps if step.flat})):
            note = (
                f"The model has steps with no gradient ({flat}). The attacks went through by BPDA."
            )
            self.notes += [note] * (note not in self.notes)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two gradients point the same way on every image."""
    return bool((np.abs(unit(first) - unit(second)).max(axis=PIXELS) < 1e-3).all())


def _better(grip: checks.Grip, other: checks.Grip) -> bool:
    further = grip.gain.mean() > other.gain.mean() + 0.02 * abs(other.gain.mean())
    return bool(further or grip.agreement.mean() > other.agreement.mean() + 0.05)
