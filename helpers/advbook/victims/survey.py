"""Work out how to relax a model, from the values that its steps compute.

Nothing here knows a layer or a framework. A step is bridged because its values follow those of an
earlier step, and tapped because its largest value names the model's answer. So a disguise is seen
through whatever it is made of.
"""

import math
from functools import cached_property

import numpy as np

from advbook.victims.outputs import Logits
from advbook.victims.scores import Form
from advbook.victims.walk import Key, Plan, Taps

# The correlation with an earlier step that is needed to bridge a flat step, and any other.
_FOLLOWS, _NEARLY_EQUAL = 0.3, 0.95
_MOST_CLASSES = 2048  # for a model that does not tell


class Survey:
    """A model's steps, with their values on some images."""

    def __init__(self, view: Logits, images: np.ndarray) -> None:
        self.view, self.widest = view, view.classes or _MOST_CLASSES
        record = view.adapter.recorder(images.shape[1:])
        size = max(2**15 // math.prod(images.shape[1:3]), 2)  # all of a pass's values are kept
        scores: dict[Key, list[np.ndarray]] = {}
        outputs = []
        for part in np.array_split(images, max(len(images) // size, 1)):
            self.steps, values, answers = record(part)
            self.values = {
                k: v for k, v in values.items() if v.ndim and v.size and len(v) % len(part) == 0
            }
            outputs.append(answers.reshape(len(part), -1))
            for key, value in self.values.items():
                is_row = len(value) == len(part) and np.squeeze(value[0]).ndim <= 1
                if is_row and value[0].size <= self.widest:
                    scores.setdefault(key, []).append(value.reshape(len(part), -1))
        self.outputs = np.concatenate(outputs)
        self.scores = {
            key: np.concatenate(parts).astype(float)
            for key, parts in scores.items()
            if len(parts) == len(outputs) and len({part.shape[1] for part in parts}) == 1
        }
        self.ancestors: dict[Key, set[Key]] = {}
        for key, step in self.steps.items():
            self.ancestors[key] = set(step.parents).union(
                *map(self.ancestors.__getitem__, step.parents)
            )

    def plan(self, taps: Taps, *, smooth: bool = False) -> Plan:
        """Bridge the flat steps on the way to these taps, or to the outputs if there are none.

        With `smooth`, also bridge steps that saturate or nearly equal an earlier one, whose own
        gradient may be exact and yet useless.
        """
        on_the_way = set(taps).union(*map(self.ancestors.__getitem__, taps)) or set(self.steps)
        bridges = {}
        for key, values in self.values.items():
            if key not in on_the_way or values[0].size == 1:
                continue
            if self.steps[key].flat or (smooth and _saturated(values)):
                bridges[key] = self._source(key, _FOLLOWS)
            elif smooth:
                bridges[key] = self._source(key, _NEARLY_EQUAL)
        return Plan({key: source for key, source in bridges.items() if source}, taps)

    def first_scores(self, agreement: float) -> Taps:
        """Return the earliest steps that name this share of the answers, scaled to gaps of 1."""
        decisions, signs = self.view.form.decisions(self.outputs), {}
        for key, scores in self.scores.items():
            for sign in (-1, 1):  # distances name a class by their smallest value
                named = (as_logits(sign * scores).argmax(axis=1) == decisions)[decisions >= 0]
                if named.sum() >= agreement * max(len(named), 1) and np.ptp(_gaps(scores)) > 0:
                    signs[key] = sign
        first = [key for key in signs if not self.ancestors[key] & signs.keys()]
        first = [next((k for k in signs if self._adds_bias(key, k)), key) for key in first]
        gaps = {key: np.median(_gaps(signs[key] * self.scores[key])) for key in first}
        return {
            key: float(signs[key] / gap)
            for key, gap in gaps.items()
            if gap > 0 and key[0] == first[0][0]
        }

    def are_graded(self, taps: Taps) -> bool:
        """Say whether these scores tell a near miss from a far one, unlike votes or a softmax."""
        gaps = _gaps(self.tapped(taps))
        return len(np.unique(gaps)) > 0.7 * len(gaps) and np.median(gaps) < 0.8 * gaps.max()

    @cached_property
    def logits_behind(self) -> Taps:
        """The earliest step whose softmax or sigmoid is the model's probabilities, if any."""
        if not self.view.from_probabilities:
            return {}
        wanted = _normalised(np.exp(self.view.form.logits(self.outputs.astype(float))))
        for key, scores in self.scores.items():
            logits = as_logits(scores)
            chances = _normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))
            if chances.shape == wanted.shape and np.allclose(chances, wanted, atol=1e-4):
                return {key: 1.0}
        return {}

    def tapped(self, taps: Taps) -> np.ndarray:
        """Return the weighted sum of these taps, as logits."""
        return as_logits(
            np.sum([weight * self.scores[key] for key, weight in taps.items()], axis=0)
        )

    def _adds_bias(self, parent: Key, child: Key) -> bool:
        """Say whether a step only adds a constant to its parent, and so is the truer score."""
        before, after = as_logits(self.scores[parent]), as_logits(self.scores[child])
        if self.steps[child].parents != {parent} or before.shape != after.shape:
            return False
        return bool(np.ptp(after - before, axis=0).max() < 1e-3 * np.median(_gaps(before)))

    def _source(self, key: Key, least: float) -> tuple[Key, float] | None:
        """Return the nearest earlier step that this one follows, and the slope between them."""
        after = self.values[key]
        places = np.unravel_index(
            np.random.default_rng(0).integers(after.size, size=4096), after.shape
        )
        for source in reversed(self.values):
            before = self.values[source]
            if source not in self.ancestors[key] or not _spreads(before.shape, after.shape):
                continue
            x, y = (np.broadcast_to(v, after.shape)[places].astype(float) for v in (before, after))
            if np.isfinite([x, y]).all() and x.std() > 0 and y.std() > 0:
                correlation = np.corrcoef(x, y)[0, 1]
                if abs(correlation) >= least:
                    return source, float(correlation * y.std() / x.std())
        return None


def as_logits(scores: np.ndarray) -> np.ndarray:
    """Return finite scores, with a column for class 0 beside a lone one."""
    form = Form.LONE_LOGIT if scores.shape[1] == 1 else Form.LOGITS
    return form.logits(np.nan_to_num(scores.clip(-1e30, 1e30)))


def _gaps(scores: np.ndarray) -> np.ndarray:
    """Return how far the best class is ahead of the next."""
    return np.diff(np.sort(as_logits(scores), axis=1)[:, -2:], axis=1)[:, 0]


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)


def _saturated(values: np.ndarray) -> bool:
    """Say whether most values lie at the two ends of their range, with some at each."""
    with np.errstate(invalid="ignore"):
        low, high, near = values.min(), values.max(), 0.01 * np.ptp(values)
        shares = np.mean(values <= low + near), np.mean(values >= high - near)
    return sum(shares) > 0.7 and min(shares) > 0.02


def _spreads(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Say whether one shape is another, or broadcasts to it along a single axis."""
    if len(before) != len(after) or math.prod(before[1:]) == 1:
        return False
    return [old for old, new in zip(before, after, strict=True) if old != new] in ([], [1])
