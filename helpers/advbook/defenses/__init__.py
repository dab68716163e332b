"""Defences that wrap a trained classifier, and certificates. `training` has the other defences."""

from advbook.defenses.certificates import Smoothed, certify_intervals
from advbook.defenses.squeezing import median_filter, reduce_bits, squeezed

__all__ = ["Smoothed", "certify_intervals", "median_filter", "reduce_bits", "squeezed"]
