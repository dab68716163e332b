"""APGD: projected ascent with momentum, in which each image halves its own step when it stalls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook import models
from advbook.attacks.losses import dlr, log_odds, ranked_targets, success_margin
from advbook.attacks.network import Network, prepare, warn_of_zero_gradient
from advbook.attacks.norms import PIXELS, Norm, as_norm, feasible, per_image
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_count, as_epsilon, as_generator


def apgd(
    model: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    *,
    epsilon: float,
    norm: str = "linf",
    loss: str = "ce",
    steps: int = 100,
    restarts: int = 1,
    candidates: int = 9,
    stop_early: bool = True,
    targeted: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
) -> np.ndarray:
    """Auto-PGD, which has no step size to tune. It returns the iterate with the highest margin.

    Args:
        loss: "ce" for cross-entropy. "dlr" is AutoAttack's targeted difference of logits ratio: it
            aims at each of the likeliest wrong classes in turn, and any wrong answer counts.
        candidates: How many wrong classes "dlr" tries, unless `targeted` names the class.
        stop_early: Leave an image alone from its first success, even if that is the clean image.
    """
    if loss not in ("ce", "dlr"):
        raise ValueError(f"loss must be 'ce' or 'dlr', not {loss!r}.")
    network, pixels, classes = prepare(model, images, labels, targeted, batch_size)
    ball, epsilon, rng = as_norm(norm), as_epsilon(epsilon, norm), as_generator(seed)
    restarts, size = as_count("restarts", restarts), fitting_batch(pixels, batch_size)
    candidates = min(as_count("candidates", candidates), network.classes - 1)
    enough = 0 if stop_early else np.inf
    objective = dlr if loss == "dlr" else log_odds
    ascent = _Ascent(network, ball, objective, epsilon, as_count("steps", steps), targeted, enough)

    closest, targets = np.zeros(len(pixels), np.float32), np.zeros((len(pixels), candidates), int)
    for batch in batches(len(pixels), size, "Classifying"):
        logits = network.logits(pixels[batch])
        closest[batch] = success_margin(logits, classes[batch], targeted)
        targets[batch] = ranked_targets(logits, classes[batch])[:, :candidates]
    if epsilon == 0:
        return pixels
    aims = [[target] for target in targets.T] if loss == "dlr" and not targeted else [[]]
    best, guided = pixels.copy(), np.zeros(len(pixels), bool)
    for aim in aims * restarts:
        todo = np.flatnonzero(closest <= enough)
        for batch in batches(len(todo), size, "APGD"):
            rows = todo[batch]
            found, ahead, moved = ascent.run(pixels[rows], [a[rows] for a in (classes, *aim)], rng)
            better = ahead > closest[rows]
            best[rows[better]], closest[rows[better]] = found[better], ahead[better]
            guided[rows] |= moved
    warn_of_zero_gradient(~guided & (closest <= 0))
    return best


def checkpoints(steps: int) -> dict[int, int]:
    """Map each step at which progress is checked to the number of steps since the last check."""
    gap, step, checks = max(int(0.22 * steps), 1), 0, {}
    while (step := step + gap) < steps:
        checks[step] = gap
        gap = max(gap - max(int(0.03 * steps), 1), int(0.06 * steps), 1)
    return checks


@dataclass(frozen=True)
class _Ascent:
    network: Network
    ball: Norm
    loss: Callable[..., tf.Tensor]
    epsilon: float
    steps: int
    targeted: bool
    enough: float  # the margin at which an image stops

    def run(
        self, originals: np.ndarray, labels: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each image's iterate of highest margin, that margin, and if it had a gradient."""
        count, towards, checks = len(originals), 1 if self.targeted else -1, checkpoints(self.steps)
        offset = self.epsilon * self.ball.start(rng, originals.shape)
        images = self.ball.confine(originals + offset, originals, self.epsilon)
        previous, found, peak, peak_gradient = (images.copy() for _ in range(4))
        closest, highest, last, checked = np.full((4, count), -np.inf, np.float32)
        guided, halved = np.zeros(count, bool), np.ones(count, bool)
        stride, rises, rows = np.full(count, 2 * self.epsilon), np.zeros(count), np.arange(count)
        for step in range(self.steps + 1):
            logits, value, gradient = self.network.value_and_gradient(
                self.loss, images, *(a[rows] for a in labels)
            )
            value, gradient = towards * value, towards * gradient
            guided[rows] |= gradient.any(axis=PIXELS)
            ahead = success_margin(logits, labels[0][rows], self.targeted)
            closer, higher = ahead > closest[rows], value > highest[rows]
            found[rows[closer]], closest[rows[closer]] = images[closer], ahead[closer]
            peak[rows[higher]], highest[rows[higher]] = images[higher], value[higher]
            peak_gradient[rows[higher]] = gradient[higher]
            rises[rows] += (value > last[rows]) & (step > 0)
            last[rows] = value

            if step in checks:
                halved = (rises <= 0.75 * checks[step]) | (~halved & (highest <= checked))
                stride[halved] /= 2
                rises[:], checked, back = 0, highest.copy(), halved[rows]
                images[back], gradient[back] = peak[rows[back]], peak_gradient[rows[back]]
            rows, images, previous, gradient = (
                a[ahead <= self.enough] for a in (rows, images, previous, gradient)
            )
            if not rows.size:
                break
            move = per_image(stride[rows]) * self.ball.step(feasible(gradient, images)).numpy()
            aim = self.ball.confine(images + move, originals[rows], self.epsilon)
            if step:
                aim = images + 0.75 * (aim - images) + 0.25 * (images - previous)
            previous, images = images, self.ball.confine(aim, originals[rows], self.epsilon)
        return found, closest, guided
