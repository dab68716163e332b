"""Signs that a model defeats attacks without being robust, and what to say about each."""

import math

import numpy as np

from advbook.attacks.losses import log_odds
from advbook.attacks.network import NO_GRADIENT, Network
from advbook.attacks.norms import PIXELS, Norm
from advbook.batching import batches

UNDERFLOW = 87  # with a lead of this many logits, every other probability is 0 in float32


def is_random(network: Network, images: np.ndarray) -> bool:
    """Say whether repeated runs differ by more than rounding."""
    runs = np.array([network.logits(images) for _ in range(12)])
    return bool(np.ptp(runs, axis=0).max() > 1e-4 * np.abs(runs).max())


def zero_gradient_share(
    network: Network, images: np.ndarray, labels: np.ndarray, size: int
) -> float:
    """Return the share of images whose gradient is zero or missing."""
    try:
        parts = batches(len(images), size, "Probing")
        jacobian = [
            network.value_and_gradient(log_odds, images[r], labels[r])[2].any(PIXELS) for r in parts
        ]
    except ValueError as error:
        if NO_GRADIENT not in str(error):  # tracing keeps an error's text, but not a subclass
            raise
        return 1.0
    return 1 - np.concatenate(jacobian).mean()


def huge_budget(epsilon: float, ball: Norm, shape: tuple[int, ...]) -> float:
    """Return a budget that lets an attacker turn any image into mid-grey."""
    grey = 0.5 * math.prod(shape) ** (1 / ball.order)
    return min(max(2 * epsilon, grey), 2 * grey)


def describe(
    *,
    probabilities: bool,
    saturated: float,
    zero_gradient: float,
    bridged: str,
    draws: int,
    standing: dict[str, np.ndarray],
    huge: float,
    unmoved: float,
) -> list[str]:
    """Return a warning for each symptom that is present."""
    *_, white_box, _, last = standing.values()
    late = int(white_box.sum() - last.sum())
    checks = [
        (
            probabilities,
            "The model returns probabilities. The audit attacks the logits behind them, since "
            "attacks on probabilities stall.",
        ),
        (
            saturated >= 0.05,
            f"The model is overconfident: on {saturated:.0%} of the images tried, the gradient of "
            "cross-entropy underflows to zero. The audit uses losses that do not (log-odds and "
            "the scale-free DLR).",
        ),
        (
            zero_gradient >= 0.05,
            f"The gradient is zero on {zero_gradient:.0%} of the images tried. That stops gradient "
            "attacks, and is no evidence of robustness.",
        ),
        (
            bridged,
            f"The model has steps with no gradient ({bridged}). The audit treats them as the "
            "identity going backward (BPDA); an attack designed for them may do better.",
        ),
        (
            draws,
            f"The model is random. Attacks average {draws} draws, and the verdict uses a fresh "
            "one. An attacker who may send an image many times will do better.",
        ),
        (
            late >= max(0.02 * len(last), 2),
            f"Black-box attacks broke {late} images that the white-box attacks could not. The "
            "gradients mislead, so the true accuracy may be lower still.",
        ),
        (
            unmoved > 0.5,
            f"A larger epsilon brings little gain: at {huge:g}, enough to erase the image, "
            f"{unmoved:.0%} of the survivors tried still withstand the gradient attack.",
        ),
    ]
    return [text for present, text in checks if present]
