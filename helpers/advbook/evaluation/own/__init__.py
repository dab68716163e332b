"""The audit of a saved model on saved images, of any number, as one resumable job."""

from advbook.evaluation.findings import Findings
from advbook.evaluation.own.job import Job, Settings

__all__ = ["Findings", "Job", "Settings"]
