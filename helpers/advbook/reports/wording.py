"""An audit's result in words, for someone who has not read the book."""

from advbook.evaluation import Findings

_HEADLINES = {
    "passed": "PASSED",
    "failed": "FAILED",
    "inconclusive": "INCONCLUSIVE",
    "measured": "MEASURED: no accuracy was required, so the model neither passed nor failed",
}
# By how an attack's name begins.
_ATTACKS = {
    "APGD": "follows the model's gradient, with a step that adapts",
    "race": "follows the gradient towards many wrong classes, and keeps on with the likeliest",
    "FMN": "looks for the smallest change that works",
    "Square": "tries random squares, and needs only the model's scores",
    "Sparse-RS": "tries random pixels, and needs only the model's scores",
    "transfer": "attacks another model, and tries the result on this one",
    "finite differences": "estimates a gradient by asking the model many times",
    "boundary normals": "feels its way along the boundary, and needs only the model's decisions",
    "evade": "fools the model while it keeps the detector quiet",
    "bypass": "fools the model while it keeps the defence switched off",
}


def headline(findings: Findings) -> str:
    """Return the word that a report opens with."""
    return _HEADLINES[findings.status]


def next_step(findings: Findings) -> str:
    """Say what to do about the result."""
    least = findings.settings["min_robust_accuracy"]
    if findings.status == "inconclusive":
        return "Do not rely on this figure. Do as the first warning says, and audit again."
    if findings.status == "passed":
        return (
            "Keep this audit as a gate for later releases. A pass holds for this budget and for "
            "images like these. It is evidence and no proof, since a better attack may come."
        )
    if findings.clean.value < least:
        return "The model misses the requirement with no attacker at all. Mend that first."
    mend = (
        "train the model against this attacker (for Keras, `advbook harden` does that), audit it "
        "again, and set the two reports side by side with `advbook compare`."
    )
    if findings.status == "failed":
        return f"Do not use the model where someone may tamper with its images. To mend it, {mend}"
    return f"Decide what share must hold, and set min_robust_accuracy. If this is too low, {mend}"


def explain(attack: str) -> str:
    """Say in a few words what an attack does."""
    known = (words for start, words in _ATTACKS.items() if attack.startswith(start))
    return next(known, "was supplied for this audit")


def summary(findings: Findings) -> str:
    """Return the verdict, with any warning, as text for a terminal."""
    lines = [
        headline(findings),
        findings.verdict,
        *(f"Warning: {warning}" for warning in findings.warnings),
        *(f"Note: {note}" for note in findings.notes),
        f"Next: {next_step(findings)}",
    ]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
