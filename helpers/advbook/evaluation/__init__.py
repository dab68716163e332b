"""Measurements, each with a 95% interval."""

from advbook.evaluation.detection import Outcomes, judge, strongest
from advbook.evaluation.intervals import Estimate, auc, rate, share

__all__ = ["Estimate", "Outcomes", "auc", "judge", "rate", "share", "strongest"]
