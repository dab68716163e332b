"""Stand-ins: victims that give a model's answers, but better scores or gradients to search with."""

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import tensorflow as tf
from keras import ops

from advbook.victims.scores import Form
from advbook.victims.survey import Survey
from advbook.victims.victim import Victim
from advbook.victims.walk import Plan

_Result = TypeVar("_Result")
_CLOSE = 0.05  # of a typical gap between the two best classes
_MASKED = -1e30


def if_possible(build: Callable[[], _Result]) -> _Result | None:
    """Return None if this fails. Looking inside a stranger's model can, in any number of ways."""
    try:
        return build()
    except Exception:
        return None


def logits_behind(victim: Victim) -> Victim:
    """Return a victim with the input of this one's softmax or sigmoid, or else this one."""

    def build() -> Victim | None:
        survey = Survey(victim.view, np.concatenate([victim.view.probe, 1 - victim.view.probe]))
        taps = survey.logits_behind
        return relaxed_victim(victim, survey, Plan(taps=taps)) if taps else None

    return if_possible(build) or victim


def relaxed_victim(
    victim: Victim, survey: Survey, plan: Plan, *, agreeing: bool = False, traces: int = 1
) -> Victim:
    """Return a victim with the plan's bridges, whose logits are its taps if it has any.

    Args:
        agreeing: Make sure that its class is always the model's.
        traces: A trace freezes the draws of NumPy's generators, so such a model needs several.
    """
    view = victim.view
    functions = itertools.cycle(
        [view.adapter.relaxed(victim.image_shape, plan) for _ in range(traces)]
    )

    def call(images: tf.Tensor) -> tf.Tensor:
        outputs = next(functions)(images)
        if not plan.taps:
            return tf.ensure_shape(outputs, (None, view.width))
        width = survey.scores[next(iter(plan.taps))].shape[1]
        logits = _logits(outputs[:, view.width :], width)
        missing = max(view.classes - logits.shape[1], 0)
        logits = tf.pad(logits, [(0, 0), (0, missing)], constant_values=_MASKED)
        if not agreeing:
            return logits
        answers = outputs[:, : view.width]
        if view.form is Form.CLASS_NUMBER:
            return _agreeing(logits, tf.cast(answers[:, 0], tf.int32))
        return _agreeing(logits, tf.argmax(view.form.logits(answers, ops), axis=1))

    return Victim(call, view.probe)


def _logits(scores: tf.Tensor, width: int) -> tf.Tensor:
    scores = tf.maximum(tf.ensure_shape(scores, (None, width)), _MASKED)
    return Form.LONE_LOGIT.logits(scores, ops) if width == 1 else scores


def _agreeing(logits: tf.Tensor, decisions: tf.Tensor) -> tf.Tensor:
    """Lift the decided class to the top, so that fooling these logits is fooling the model.

    Its margin becomes positive but keeps its order, so a search still sees its progress.
    """
    decided = tf.one_hot(decisions, logits.shape[1], True, False)
    runner_up = tf.reduce_max(tf.where(decided, _MASKED, logits), axis=1, keepdims=True)
    margin = logits - runner_up
    lifted = runner_up + _CLOSE**2 / (2 * _CLOSE - tf.maximum(tf.minimum(margin, _CLOSE), -10.0))
    lifted = tf.stop_gradient(lifted) + (logits - tf.stop_gradient(logits))
    return tf.where(decided & (margin < _CLOSE), lifted, logits)
