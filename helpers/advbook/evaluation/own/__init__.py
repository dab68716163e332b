"""The audit of a saved model on saved images, of any number, as one resumable job."""

from advbook.evaluation.findings import Findings
from advbook.evaluation.own.hardening import Hardened, harden
from advbook.evaluation.own.job import Job
from advbook.settings import Settings

__all__ = ["Findings", "Hardened", "Job", "Settings", "harden"]
