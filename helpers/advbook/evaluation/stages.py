"""The ensemble's attacks, in the order in which they run."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from advbook import attacks, models
from advbook.attacks._evade import as_alarm
from advbook.attacks.boundary_normal import Surveyor
from advbook.attacks.common import without_gradient_warning
from advbook.attacks.losses import ranked_targets
from advbook.batching import in_batches
from advbook.evaluation.guides import Guides
from advbook.evaluation.protocol import Setup
from advbook.victims.defence import Detector
from advbook.victims.victim import Victim

Attack = Callable[..., Any]  # called like `attacks.pgd`
_TITLES = {"ce": "CE", "hinge": "hinge", "dlr": "DLR"}
_WEIGHED = 100  # wrong classes whose slopes DeepFool compares
_FEWEST_STEPS = 20  # in a round that is to confirm the first


class Trial(NamedTuple):
    """Cheaper forms of an attack, which must find something before it runs in full."""

    on_a_share: Attack
    on_all: Attack | None = None


class Stage(NamedTuple):
    """`run(images, labels)` returns examples. Several stages may share a name."""

    name: str
    run: Callable[..., np.ndarray]
    resumes: bool = False  # it also takes `starts`, each image's best example so far
    hides: bool = False  # it is only worth running where the classifier has been fooled
    trial: Trial | None = None

    def attempt(self, images: np.ndarray, labels: np.ndarray, starts: np.ndarray) -> np.ndarray:
        with without_gradient_warning():
            found = self.run(images, labels, **({"starts": starts} if self.resumes else {}))
        return as_examples(self.name, found, images)


def as_examples(name: str, found: object, images: np.ndarray) -> np.ndarray:
    """Check that an attack made one example for each image."""
    examples = np.asarray(found)
    if (
        examples.shape != images.shape
        or examples.dtype.kind != "f"
        or not np.isfinite(examples).all()
    ):
        raise ValueError(
            f"The attack {name!r} must give finite floats of shape {images.shape}, not "
            f"{examples.dtype} of shape {examples.shape}."
        )
    return examples.astype(np.float32)


def short_attack(setup: Setup) -> Attack:
    """Return a cheap gradient attack for the norm: APGD, or a race with one target."""
    if setup.ball.sparse:
        return partial(attacks.race, norm=setup.norm, candidates=1)
    return partial(attacks.apgd, norm=setup.norm)


def opening(victim: Victim, setup: Setup) -> Stage:
    """Return a short attack with the model's own gradient. It is all that a weak model needs."""
    run = partial(
        short_attack(setup),
        victim,
        epsilon=setup.epsilon,
        steps=10,
        seed=setup.seed,
        batch_size=setup.batch_size,
    )
    return Stage("race" if setup.ball.sparse else "APGD-CE", run)


def usual_names(setup: Setup, has_source: bool, extra: Iterable[str]) -> list[str]:
    """Return the names of the stages for a plain classifier, without probing one."""
    checks = [] if setup.ball.sparse else ["APGD-DLR"]
    return ["race", *checks, *extra, *(["transfer"] if has_source else []), _search_name(setup)]


def _search_name(setup: Setup) -> str:
    return "Sparse-RS" if setup.ball.sparse else "Square"


@dataclass(frozen=True)
class Stages:
    """Fits the attacks to a model, once for all rounds and budgets."""

    model: models.Classifier
    guides: Guides
    donors: np.ndarray  # images to train a copy on, and to walk towards
    detector: Detector | None
    extra_attacks: Mapping[str, Attack]
    source: models.Classifier | None

    def of_round(self, setup: Setup, number: int) -> list[Stage]:
        """Return the attacks of a round. After round 0, each costs as much as all those before."""
        if number:
            factor, effort = 2 ** (number - 1), setup.effort
            steps = factor * max(effort.steps, _FEWEST_STEPS)
            effort = replace(effort, steps=steps, queries=factor * effort.queries)
            setup = replace(setup, effort=effort, seed=setup.seed + 1000 * number)
        stages = [*self._with_gradients(setup, number), *self._with_queries(setup, number)]
        if self.alarm:
            best = next(iter(self.guides.gradients.values()), None) or self.guides.estimate
            stages += [
                s._replace(hides=True) for s in self._evading("evade", best, self.alarm, setup)
            ]
        if self._bypass:
            stages += self._evading("bypass", *self._bypass, setup)
        stages += [Stage(name, self._extra(one, setup)) for name, one in self.extra_attacks.items()]
        if not number and (self.source is not None or not self.trusted):
            stages.append(Stage("transfer", partial(self._transfer, setup)))
        return [*stages, self._random_search(setup, resumes=number > 0)]

    @property
    def trusted(self) -> bool:
        """Whether the race may stand for all the attacks, which then only check on it."""
        return self.guides.trusted and self.detector is None

    @cached_property
    def alarm(self) -> Victim | None:
        """The detector, as a victim."""
        if self.detector is None:
            return None
        setup = self.guides.setup
        return as_alarm(self.detector, self.donors, seed=setup.seed, batch_size=setup.batch_size)

    def surveyor(self, setup: Setup) -> Surveyor:
        """Return the attack that needs only the model's decisions."""
        rng = np.random.default_rng(setup.seed)
        return Surveyor(self.guides.decide, self.donors, setup.ball, rng, setup.batch_size)

    def _apgd(self, guide: Victim, loss: str, setup: Setup) -> Attack:
        """Against a random model, an example that only just succeeds is a coin toss."""
        effort = setup.effort
        most = 2 if guide.black_box or self.trusted else effort.candidates
        return partial(
            attacks.apgd,
            guide,
            loss=loss,
            epsilon=setup.epsilon,
            norm=setup.norm,
            steps=max(effort.steps // 10, 2) if guide.black_box else effort.steps,
            candidates=min(effort.candidates, most),
            stop_early=not (self.guides.random or self.guides.rejects),
            seed=setup.seed,
            batch_size=self.guides.size,
        )

    def _with_gradients(self, setup: Setup, number: int) -> Iterator[Stage]:
        guides = self.guides
        if not guides.random or setup.ball.sparse:
            for suffix, guide in guides.gradients.items():
                yield Stage(f"race{suffix}", self._race(guide, setup, number), resumes=True)
        if setup.ball.sparse:
            return
        losses = ("ce", "hinge", "dlr") if guides.random else ("ce", "dlr")
        for loss in ("dlr",) if self.trusted else losses:
            for suffix, guide in guides.gradients.items():
                stage = Stage(f"APGD-{_TITLES[loss]}{suffix}", self._apgd(guide, loss, setup))
                yield self._as_check(stage, Trial(partial(stage.run, candidates=1)))
        for suffix, guide in guides.gradients.items():  # only the race looks for steep classes
            if guides.random and guide.classes - 1 > max(setup.effort.candidates, 9):
                yield Stage(f"race{suffix}", self._race(guide, setup, number), resumes=True)

    def _race(self, guide: Victim, setup: Setup, number: int) -> Attack:
        """A later round takes fewer images, so more of those go on to the long heats."""
        steps = setup.effort.steps
        return partial(
            attacks.race,
            guide,
            epsilon=setup.epsilon,
            norm=setup.norm,
            steps=max(steps // 10, 1) if guide.black_box else steps,
            candidates=min(setup.effort.candidates, 2 if guide.black_box else guide.classes),
            breadth=setup.effort.breadth * (2 if number else 1),
            stop_early=not (self.guides.random or self.guides.rejects),
            seed=setup.seed,
            batch_size=self.guides.size,
        )

    def _as_check(self, stage: Stage, trial: Trial) -> Stage:
        """Beside a trusted gradient, an attack has to show on a few images that it adds to it."""
        return stage._replace(trial=trial) if self.trusted else stage

    def _with_queries(self, setup: Setup, number: int) -> Iterator[Stage]:
        """Yield the attacks that stand in for a gradient which is missing or only rough."""
        guides = self.guides
        if guides.sighted and guides.exact:
            return
        if setup.ball.sparse:
            if guides.trusty_scores:
                yield Stage("finite differences", self._race(guides.estimate, setup, number))
            return
        if not number and guides.trusty_scores:
            # One long step of DeepFool ends in the corner of the budget that is best for a plane.
            corner = partial(
                attacks.deepfool,
                guides.estimate,
                epsilon=setup.epsilon,
                norm=setup.norm,
                steps=1,
                candidates=_WEIGHED,
                overshoot=0.5,
                batch_size=guides.size,
            )
            yield Stage("finite differences", corner)
        if guides.sighted:
            return
        if guides.trusty_scores:
            for loss in ("ce", "dlr"):
                yield Stage("finite differences", self._apgd(guides.estimate, loss, setup))
        attack, candidates = self.surveyor(setup).attack, setup.effort.candidates
        yield Stage(
            "boundary normals", partial(attack, epsilon=setup.epsilon, candidates=candidates)
        )

    def _evading(self, name: str, guide: Victim, alarm: Victim, setup: Setup) -> Iterator[Stage]:
        """Yield attacks that are to fool `guide` and not set off `alarm`."""
        steps = setup.effort.steps
        steps = max(steps // 4, 5) if guide.black_box or alarm.black_box else steps
        evade = partial(
            attacks.evade,
            alarm,  # type: ignore[arg-type]
            model=guide,
            epsilon=setup.epsilon,
            norm=setup.norm,
            steps=steps,
            seed=setup.seed,
            batch_size=self.guides.size,
        )

        def aimed(rank: int, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
            logits = in_batches(guide.logits, self.guides.size, images)
            targets = ranked_targets(logits, labels)[:, rank]
            return evade(
                images, targets, targeted=True, method="selective", steps=max(steps // 2, 1)
            )

        yield Stage(name, partial(evade, method="selective"))
        gently = partial(
            evade,
            step_size=setup.ball.stride(setup.epsilon) / 4,
            random_start=False,
            keep_black=True,
        )
        yield Stage(name, partial(gently, method="selective"))
        yield Stage(name, partial(evade, method="joint"))
        for rank in range(min(setup.effort.candidates, guide.classes - 1)):
            yield Stage(f"{name}, targeted", partial(aimed, rank))

    @cached_property
    def _bypass(self) -> tuple[Victim, Victim] | None:
        if (bypass := self.guides.bypass) is None:
            return None
        classifier = Victim(bypass.classifier, self.donors).unsaturated
        return classifier, as_alarm(bypass.detector, self.donors)

    def _extra(self, attack: Attack, setup: Setup) -> Attack:
        """Pass a caller's attack the budget, and the norm and the seed if it takes them."""
        takes = inspect.signature(attack).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in takes.values())
        settings: dict[str, Any] = {"epsilon": setup.epsilon}
        if "norm" in takes or takes_any:
            settings["norm"] = setup.norm
        if "seed" in takes:
            settings["seed"] = setup.seed
        return partial(attack, self.model, **settings)

    def _transfer(self, setup: Setup, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        to_the_end = partial(attacks.race, steps=30, candidates=3, stop_early=False)
        return (to_the_end if setup.ball.sparse else attacks.transfer)(
            self._copy,
            images,
            labels,
            epsilon=setup.epsilon,
            norm=setup.norm,
            batch_size=setup.batch_size,
        )

    @cached_property
    def _copy(self) -> models.Classifier:
        if self.source is not None:
            return self.source
        setup, shape = self.guides.setup, self.donors.shape[1:]
        queries = min(max(2**24 // math.prod(shape), 32), 1200)
        *_, (_, copy) = attacks.substitute_rounds(
            self.guides.one_draw,
            self.donors[: queries // 4],
            step_size=setup.ball.spread(setup.epsilon, shape),
            queries=queries,
            rounds=3,
            seed=setup.seed,
            batch_size=setup.batch_size,
        )
        return copy

    def _random_search(self, setup: Setup, *, resumes: bool) -> Stage:
        queries = max(setup.effort.queries // self.guides.draws, 1)
        search: Attack = attacks.sparse_rs
        if not setup.ball.sparse:
            first_share = 0.06 if resumes else 0.8
            horizon = max(2 * queries, 2000)  # as in AutoAttack, squares shrink late
            search = partial(attacks.square, first_share=first_share, horizon=horizon)
        attack = partial(
            search,
            self.guides.scorer,
            epsilon=setup.epsilon,
            norm=setup.norm,
            queries=queries,
            detector=self.detector,
            stop_early=not self.guides.random,
            seed=setup.seed,
            batch_size=self.guides.size,
        )
        early = attack if setup.ball.sparse else partial(attack, horizon=2000)
        trial = Trial(
            on_a_share=partial(early, queries=max(queries // 5, min(queries, 200))),
            on_all=partial(early, queries=max(queries // 100, min(queries, 20))),
        )
        return self._as_check(Stage(_search_name(setup), attack, resumes=resumes), trial)
