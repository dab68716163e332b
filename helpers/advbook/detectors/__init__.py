"""Detectors. Each has `score(images)`, a `threshold` and `predict(images)`."""

from advbook.detectors.adversarial_vae import AdversarialVAE

__all__ = ["AdversarialVAE"]
