"""From the evidence to a verdict, in words."""

from dataclasses import dataclass

from advbook.evaluation.ensemble import STANDING, Fates, Probes
from advbook.evaluation.protocol import Effort

# The shares of all images that may lack evidence, and that may fall in the last round.
_UNGRIPPED, _LATE = 0.02, 0.005


@dataclass(frozen=True)
class Verdict:
    """Whether a robust accuracy may be relied on.

    Attributes:
        warnings: What casts doubt on the figure, with what to try. Those that make it inconclusive
            come first.
        notes: What the audit met and dealt with.
    """

    conclusive: bool
    warnings: list[str]
    notes: list[str]


def reach_verdict(effort: Effort, probes: Probes, fates: Fates) -> Verdict:
    """Weigh the evidence on all the images that an ensemble has attacked."""
    count = len(fates.robust)
    standing, ungripped, late = (
        (fates.broken_by == STANDING).sum(),
        (~fates.gripped).sum(),
        fates.late.sum(),
    )
    doubts, warnings, notes = list(probes.doubts), [], list(probes.notes)

    if ungripped:
        (doubts if ungripped > _UNGRIPPED * count else notes).append(
            f"The attacks had no grip on {ungripped} of the {standing} images that stand: no "
            "gradient both matches the scores there and breaks them at a larger budget. Audit the "
            "network without its last steps or its wrapper, give the steps with no gradient a "
            "smooth stand-in, or pass an attack that suits the defence as extra_attacks."
        )
    if late and standing:
        (doubts if late > _LATE * count else notes).append(
            f"The attacks have not converged: the last of {effort.rounds} rounds, which doubled "
            f"the effort, still broke {late} of {count} images. Raise the effort, or rounds."
        )
    if probes.random:
        warnings.append(
            "The answers are random. The robust accuracy is a mean over draws, and an attacker "
            "who may send an image many times will do better: see the worst of 10."
        )
    standard = Effort()
    if standing and (effort.steps < standard.steps or effort.queries < standard.queries):
        notes.append(f"The protocol ({effort}) is less than the standard effort.")
    return Verdict(not doubts, doubts + warnings, notes)
