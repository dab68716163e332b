"""Choose the wrong classes that are worth aiming at."""

import numpy as np

from advbook.attacks.losses import CLEARANCE, ranked_targets, scale
from advbook.attacks.norms import Norm, feasible
from advbook.attacks.random_search import signs
from advbook.victims.victim import Victim

_PROBES = 6
_STEEP = 2


def tangent_planes(
    victim: Victim,
    ball: Norm,
    images: np.ndarray,
    logits: np.ndarray,
    labels: np.ndarray,
    targeted: bool,
    candidates: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the likeliest other classes, with each boundary's distance and normal if linear."""
    classes = np.arange(victim.classes)
    targets = ranked_targets(logits, labels)[:, : 1 if targeted else candidates]
    weights = (targets[..., None] == classes).astype(np.float32) - (
        labels[:, None, None] == classes
    )
    weights *= -1 if targeted else 1
    gaps = -np.einsum("irc,ic->ir", weights, logits)
    gaps += 10 * CLEARANCE * scale(logits)[:, None]
    normals = feasible(victim.jacobian(images, weights), images[:, None])
    rates = np.linalg.norm(normals.reshape(*gaps.shape, -1).astype(np.float64), ball.dual, axis=2)
    lengths = np.divide(gaps, rates, out=np.full(gaps.shape, np.inf), where=rates > 0)
    return targets, lengths, normals


def promising_targets(
    victim: Victim,
    images: np.ndarray,
    labels: np.ndarray,
    candidates: int,
    spread: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the `candidates` likeliest wrong classes, and among many, the two steepest others.

    A class that is far behind is still near if its logit rises steeply
    ([MALT](https://arxiv.org/abs/2407.02240)). How much noise of size `spread` moves it measures
    that for all classes at once, where MALT takes a gradient for each.
    """
    logits = victim.logits(images).astype(float)
    ranked = ranked_targets(logits, labels)
    likeliest, others = ranked[:, :candidates], ranked[:, candidates:]
    if victim.classes <= 10 or not others.size:
        return likeliest

    def gaps(logits: np.ndarray) -> np.ndarray:
        return np.take_along_axis(logits, labels[:, None], 1) - np.take_along_axis(
            logits, others, 1
        )

    moves = []
    for _ in range(_PROBES):
        noise = spread * signs(rng, *images.shape)
        moves.append(
            gaps(victim.logits(np.clip(images + noise, 0, 1)).astype(float)) - gaps(logits)
        )
    distances = gaps(logits) / np.maximum(np.sqrt(np.square(moves).sum(axis=0)), 1e-30)
    steepest = np.take_along_axis(others, np.argsort(distances, axis=1)[:, :_STEEP], 1)
    return np.concatenate([likeliest, steepest], axis=1)
