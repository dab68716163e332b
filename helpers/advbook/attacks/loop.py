"""The one gradient loop. An attack supplies a probe, which says where to go from an image."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from advbook.attacks.network import warn_of_zero_gradient
from advbook.attacks.norms import PIXELS, Norm, as_norm
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_count, as_epsilon, as_number
from advbook.tracing import compiled


class Reading(NamedTuple):
    """What a probe finds, for each image."""

    gradient: tf.Tensor  # the way to go
    success: tf.Tensor  # the attacker has what it wants
    objective: tf.Tensor  # ranks iterates that are equal in success; higher is better


# (images, labels, seed for tf.random.stateless_*) -> Reading
Probe = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Reading]


class _State(NamedTuple):
    rows: tf.Tensor  # which images of the batch are still being attacked
    images: tf.Tensor  # their iterates
    past: tf.Tensor  # for the whole batch: the momentum,
    kept: tuple[tf.Tensor, ...]  # the kept iterate with its success and merit,
    guided: tf.Tensor  # and whether there has been a gradient


def _beats(
    success: tf.Tensor, objective: tf.Tensor, old_success: tf.Tensor, old_objective: tf.Tensor
) -> tf.Tensor:
    return tf.where(success == old_success, objective >= old_objective, success)


class Loop:
    """Projected gradient ascent along a probe, traced once for all budgets and batch sizes.

    `stop_early` drops an image once it succeeds. `keep_best` returns the best iterate and not
    the last. `anneal` shrinks the step linearly to 0. `decay` is the weight of momentum.
    """

    def __init__(
        self,
        probe: Probe,
        image_shape: tuple[int, ...],
        norm: str,
        *,
        stop_early: bool = False,
        keep_best: bool = True,
        anneal: bool = False,
        decay: float = 0.0,
    ) -> None:
        self.probe, self.stop_early, self.keep_best = probe, stop_early, keep_best
        self.norm_name, self.anneal, self.decay = norm, anneal, decay
        self.norm: Norm = as_norm(norm)
        images, rows = tf.TensorSpec((None, *image_shape)), tf.TensorSpec((None,), tf.int32)
        flags, scalar = tf.TensorSpec((None,), tf.bool), tf.TensorSpec(())
        state = _State(rows, images, images, (images, flags, tf.TensorSpec((None,))), flags)
        reading = [state, tf.TensorSpec((None,), tf.int64), tf.TensorSpec((2,), tf.int32)]
        # The steps are compiled, but not the loop: inside tf.while_loop, TensorFlow often fails
        # to give pooling its fast oneDNN gradient, which makes each step half as long again.
        self._advance = compiled(self._step, input_signature=[*reading, images, scalar, scalar])
        self._judge = compiled(lambda *given: self._read(*given)[1], input_signature=reading)

    def run(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        *,
        epsilon: float,
        steps: int,
        step_size: float | None,
        random_start: bool,
        restarts: int,
        seed: int,
        batch_size: int | None,
    ) -> np.ndarray:
        """Attack checked images in batches, and keep each image's best result over the restarts."""
        epsilon = as_epsilon(epsilon, self.norm_name)
        steps, restarts = as_count("steps", steps), as_count("restarts", restarts)
        seed = as_count("seed", seed, minimum=0)
        batch_size = fitting_batch(images, batch_size)
        default = self.norm.travel * epsilon / steps
        stride = as_number("step_size", default if step_size is None else step_size)
        if epsilon == 0:
            return images
        if stride == 0:
            raise ValueError("step_size must be above 0.")
        if restarts > 1 and not random_start:
            raise ValueError("Without random_start, every restart would repeat the first.")

        best = images.copy()
        success, guided = np.zeros((2, len(images)), bool)
        objective = np.full(len(images), -np.inf, np.float32)
        for restart in range(restarts):
            starts, seeds = np.random.default_rng([seed, restart]).spawn(2)
            todo = np.flatnonzero(~success) if self.stop_early else np.arange(len(images))
            for batch in batches(len(todo), batch_size, f"Attack {restart + 1}/{restarts}"):
                rows = todo[batch]
                offset = np.zeros_like(images[rows])
                if random_start:
                    offset = epsilon * self.norm.start(starts, offset.shape)
                found, won, value, moved = self._ascend(
                    images[rows],
                    offset,
                    labels[rows],
                    epsilon,
                    stride * (1 - self.anneal * np.arange(steps) / steps),
                    int(seeds.integers(2**31)),
                    judge=self.keep_best or restarts > 1,
                )
                better = _beats(won, value, success[rows], objective[rows]).numpy()
                for kept, new in ((best, found), (success, won), (objective, value)):
                    kept[rows[better]] = new.numpy()[better]
                guided[rows] |= moved.numpy()
        warn_of_zero_gradient(~guided & ~success)
        return best

    def _ascend(
        self,
        originals: np.ndarray,
        offset: np.ndarray,
        labels: np.ndarray,
        epsilon: float,
        strides: np.ndarray,
        seed: int,
        *,
        judge: bool,
    ) -> tuple[tf.Tensor, ...]:
        """Return each image's kept iterate, its success, its merit, and if it had a gradient."""
        count = len(originals)
        start = tf.constant(self.norm.confine(originals + offset, originals, epsilon))
        centres, classes, no = tf.constant(originals), tf.constant(labels), tf.zeros(count, tf.bool)
        kept = (centres, no, tf.fill([count], -np.inf))
        state = _State(tf.range(count), start, tf.zeros_like(start), kept, no)
        for step, stride in enumerate(strides.tolist()):
            state = self._advance(
                state, classes, tf.constant([seed, step]), centres, epsilon, stride
            )
            if not len(state.rows):
                return *state.kept, state.guided
        if judge:  # this reading's gradient is unused, so is never computed
            return *self._judge(state, classes, tf.constant([seed, len(strides)])), state.guided
        last = tf.tensor_scatter_nd_update(state.kept[0], state.rows[:, None], state.images)
        return last, *state.kept[1:], state.guided

    def _read(
        self, state: _State, labels: tf.Tensor, seed: tf.Tensor
    ) -> tuple[Reading, tuple[tf.Tensor, ...]]:
        reading = self.probe(state.images, tf.gather(labels, state.rows), seed)
        return reading, self._keep(state.kept, state.rows, state.images, reading)

    def _step(
        self,
        state: _State,
        labels: tf.Tensor,
        seed: tf.Tensor,
        originals: tf.Tensor,
        epsilon: tf.Tensor,
        stride: tf.Tensor,
    ) -> _State:
        (gradient, success, _), kept = self._read(state, labels, seed)
        rows, images, past, _, guided = state
        live = tf.boolean_mask(rows, tf.reduce_any(gradient != 0, PIXELS))
        guided = tf.tensor_scatter_nd_update(guided, live[:, None], tf.ones_like(live, tf.bool))
        if self.decay:
            total = tf.reduce_sum(tf.abs(gradient), PIXELS, keepdims=True)
            gradient = self.decay * tf.gather(past, rows) + tf.math.divide_no_nan(gradient, total)
            past = tf.tensor_scatter_nd_update(past, rows[:, None], gradient)
        images += stride * self.norm.step(gradient)
        images = self.norm.project(images, tf.gather(originals, rows), epsilon)
        if self.stop_early:
            rows, images = tf.boolean_mask(rows, ~success), tf.boolean_mask(images, ~success)
        return _State(rows, images, past, kept, guided)

    def _keep(
        self, kept: tuple[tf.Tensor, ...], rows: tf.Tensor, images: tf.Tensor, reading: Reading
    ) -> tuple[tf.Tensor, ...]:
        """Write the new iterates into `kept`, where they are better."""
        new = (images, reading.success, reading.objective)
        if self.keep_best:
            better = _beats(*new[1:], *(tf.gather(old, rows) for old in kept[1:]))
            rows, new = (
                tf.boolean_mask(rows, better),
                tuple(tf.boolean_mask(t, better) for t in new),
            )
        return tuple(
            tf.tensor_scatter_nd_update(old, rows[:, None], t)
            for old, t in zip(kept, new, strict=True)
        )
