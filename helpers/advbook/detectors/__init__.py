"""Detectors. Each has `score(images)`, a `threshold` and `predict(images)`.

The audit and `attacks.evade` take any object with the first two. If it also has
`differentiable(draws, seed)`, they follow that function's gradient, and need not estimate one.
"""

from advbook.detectors.adversarial_vae import AdversarialVAE
from advbook.detectors.likelihood import LikelihoodDetector
from advbook.detectors.squeezing import SqueezingDetector

__all__ = ["AdversarialVAE", "LikelihoodDetector", "SqueezingDetector"]
