"""Choose the wrong classes that are worth aiming at."""

import numpy as np

from advbook.attacks.losses import CLEARANCE, ranked_targets, scale
from advbook.attacks.norms import Norm, feasible
from advbook.attacks.random_search import signs
from advbook.victims.victim import Victim

_PROBES = 6
_TOGETHER = 3  # backward passes that share a forward pass, and are compiled as one


def tangent_planes(
    victim: Victim,
    ball: Norm,
    images: np.ndarray,
    logits: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    targeted: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance and the normal of each target's boundary, if the model were linear."""
    classes = np.arange(victim.classes)
    weights = (targets[..., None] == classes).astype(np.float32) - (
        labels[:, None, None] == classes
    )
    weights *= -1 if targeted else 1
    gaps = -np.einsum("irc,ic->ir", weights, logits)
    gaps += 10 * CLEARANCE * scale(logits)[:, None]
    normals = feasible(victim.jacobian(images, weights), images[:, None])
    rates = np.linalg.norm(normals.reshape(*gaps.shape, -1).astype(np.float64), ball.dual, axis=2)
    return np.divide(gaps, rates, out=np.full(gaps.shape, np.inf), where=rates > 0), normals


class Targets:
    """The wrong classes of one batch.

    A class that is far behind is still near if its logit rises steeply, as
    [MALT](https://arxiv.org/abs/2407.02240) observes.
    """

    def __init__(self, victim: Victim, ball: Norm, images: np.ndarray, labels: np.ndarray) -> None:
        self.victim, self.ball, self.images, self.labels = victim, ball, images, labels
        self.logits = victim.logits(images)
        self.ranked = ranked_targets(self.logits, labels)

    def nearest(self, targets: np.ndarray, count: int) -> np.ndarray:
        """Return those of the targets whose tangent planes are nearest, at a gradient for each."""
        given = self.victim, self.ball, self.images, self.logits, self.labels
        parts = np.split(targets, range(_TOGETHER, targets.shape[1], _TOGETHER), axis=1)
        distances = np.concatenate([tangent_planes(*given, part)[0] for part in parts], axis=1)
        return np.take_along_axis(targets, np.argsort(distances, axis=1)[:, :count], axis=1)

    def shortlist(
        self, skip: int, count: int, spread: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the classes after the `skip` likeliest that noise brings nearest to the label.

        A few forward passes thus estimate the slopes of all the classes, be they thousands.
        """
        others = self.ranked[:, skip:]
        if others.shape[1] <= count:
            return others

        def gaps(logits: np.ndarray) -> np.ndarray:
            own = np.take_along_axis(logits, self.labels[:, None], axis=1).astype(float)
            return own - np.take_along_axis(logits, others, axis=1)

        clean, squares = gaps(self.logits), 0
        for _ in range(_PROBES):
            noisy = np.clip(self.images + spread * signs(rng, *self.images.shape), 0, 1)
            squares += np.square(gaps(self.victim.logits(noisy.astype(np.float32))) - clean)
        distances = clean / np.maximum(np.sqrt(squares), 1e-30)
        return np.take_along_axis(others, np.argsort(distances, axis=1)[:, :count], axis=1)
