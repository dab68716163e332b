"""Detectors. Each has `score(images)`, a `threshold` and `predict(images)`."""

from advbook.detectors.adversarial_vae import AdversarialVAE
from advbook.detectors.squeezing import SqueezingDetector

__all__ = ["AdversarialVAE", "SqueezingDetector"]
