"""Defences that wrap a trained classifier, and certificates. `training` has the other defences."""

from advbook.defenses.certificates import Smoothed, certify_intervals
from advbook.defenses.diffusion import DiffusionPurifier
from advbook.defenses.purification import Purified, purify
from advbook.defenses.squeezing import median_filter, reduce_bits, squeezed

__all__ = [
    "DiffusionPurifier",
    "Purified",
    "Smoothed",
    "certify_intervals",
    "median_filter",
    "purify",
    "reduce_bits",
    "squeezed",
]
