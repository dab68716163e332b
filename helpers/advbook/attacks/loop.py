"""The one gradient loop. An attack supplies a probe, which says where to go from an image."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from advbook.attacks.norms import PIXELS, Norm, as_norm
from advbook.batching import batches
from advbook.inputs import as_count, as_epsilon, as_number


class Reading(NamedTuple):
    """What a probe finds, for each image."""

    gradient: tf.Tensor  # the way to go
    success: tf.Tensor  # the attacker has what it wants
    merit: tf.Tensor  # ranks iterates that are equal in success; higher is better


# (images, labels, seed for tf.random.stateless_*) -> Reading
Probe = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Reading]


def _beats(
    success: tf.Tensor, merit: tf.Tensor, old_success: tf.Tensor, old_merit: tf.Tensor
) -> tf.Tensor:
    return tf.where(success == old_success, merit >= old_merit, success)


class Loop:
    """Projected gradient ascent along a probe, traced once for all budgets and batch sizes.

    `stop_early` drops an image once it succeeds. `keep_best` returns the best iterate and not
    the last. `anneal` shrinks the step linearly to 0.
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
    ) -> None:
        self.probe, self.stop_early, self.keep_best = probe, stop_early, keep_best
        self.norm_name, self.anneal = norm, anneal
        self.norm: Norm = as_norm(norm)
        self.shape = tf.TensorShape((None, *image_shape))
        images, scalar = tf.TensorSpec(self.shape), tf.TensorSpec(())
        labels, whole = tf.TensorSpec((None,), tf.int64), tf.TensorSpec((), tf.int32)
        self._compiled = tf.function(self._ascend).get_concrete_function(
            images, images, labels, scalar, scalar, whole, whole
        )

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
        batch_size: int,
    ) -> np.ndarray:
        """Attack checked images in batches, and keep each image's best result over the restarts."""
        epsilon = as_epsilon(epsilon, self.norm_name)
        steps, restarts = as_count("steps", steps), as_count("restarts", restarts)
        seed = as_count("seed", seed, minimum=0)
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
        merit = np.full(len(images), -np.inf, np.float32)
        for restart in range(restarts):
            starts, seeds = np.random.default_rng([seed, restart]).spawn(2)
            todo = np.flatnonzero(~success) if self.stop_early else np.arange(len(images))
            for batch in batches(len(todo), batch_size, f"Attack {restart + 1}/{restarts}"):
                rows = todo[batch]
                offset = np.zeros_like(images[rows])
                if random_start:
                    offset = epsilon * self.norm.start(starts, offset.shape)
                found, won, value, moved = self._compiled(
                    images[rows],
                    offset,
                    labels[rows],
                    epsilon,
                    stride,
                    steps,
                    int(seeds.integers(2**31)),
                )
                better = _beats(won, value, success[rows], merit[rows]).numpy()
                for kept, new in ((best, found), (success, won), (merit, value)):
                    kept[rows[better]] = new.numpy()[better]
                guided[rows] |= moved.numpy()
        if blind := int(np.sum(~guided & ~success)):
            warnings.warn(
                f"The gradient was zero or NaN throughout for {blind} of {len(images)} images, so "
                "the attack could not move them. That is no evidence of robustness.",
                RuntimeWarning,
                stacklevel=3,
            )
        return best

    def _ascend(
        self,
        originals: tf.Tensor,
        offset: tf.Tensor,
        labels: tf.Tensor,
        epsilon: tf.Tensor,
        step_size: tf.Tensor,
        steps: tf.Tensor,
        seed: tf.Tensor,
    ) -> tuple[tf.Tensor, ...]:
        """Return each image's kept iterate, its success, its merit, and if it had a gradient."""
        count = tf.shape(originals)[0]
        rows = tf.range(count)  # the images that are still being attacked
        images = self.norm.project(originals + offset, originals, epsilon)
        kept = (originals, tf.zeros(count, tf.bool), tf.fill([count], -np.inf))
        guided = tf.zeros(count, tf.bool)

        def advance(
            step: tf.Tensor, rows: tf.Tensor, images: tf.Tensor, kept: tuple, guided: tf.Tensor
        ) -> tuple:
            reading = self.probe(images, tf.gather(labels, rows), tf.stack([seed, step]))
            kept = self._keep(kept, rows, images, reading)
            gradient = tf.where(tf.math.is_finite(reading.gradient), reading.gradient, 0.0)
            live = tf.boolean_mask(rows, tf.reduce_any(gradient != 0, PIXELS))
            guided = tf.tensor_scatter_nd_update(guided, live[:, None], tf.ones_like(live, tf.bool))
            share = 1 - tf.cast(step / steps, tf.float32) if self.anneal else 1.0
            images += share * step_size * self.norm.step(gradient)
            images = self.norm.project(images, tf.gather(originals, rows), epsilon)
            if self.stop_early:
                rows, images = (tf.boolean_mask(t, ~reading.success) for t in (rows, images))
            return step + 1, rows, tf.ensure_shape(images, self.shape), kept, guided

        step, rows, images, kept, guided = tf.while_loop(
            lambda step, rows, *_: (step < steps) & (tf.size(rows) > 0),
            advance,
            (0, rows, images, kept, guided),
        )

        def judge_last() -> tuple[tf.Tensor, ...]:  # its gradient is unused, so is never computed
            reading = self.probe(images, tf.gather(labels, rows), tf.stack([seed, step]))
            return self._keep(kept, rows, images, reading)

        return (*tf.cond(tf.size(rows) > 0, judge_last, lambda: kept), guided)

    def _keep(
        self, kept: tuple[tf.Tensor, ...], rows: tf.Tensor, images: tf.Tensor, reading: Reading
    ) -> tuple[tf.Tensor, ...]:
        """Write the new iterates into `kept`, where they are better."""
        new = (images, reading.success, reading.merit)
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
