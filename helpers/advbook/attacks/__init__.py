"""Attacks. Each takes a model, images and labels, and returns images within the budget."""

from advbook.attacks.evasion import evade
from advbook.attacks.gradient import fgsm, pgd
from advbook.attacks.judging import distance, succeeded

__all__ = ["distance", "evade", "fgsm", "pgd", "succeeded"]
