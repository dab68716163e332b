"""An audit's findings as HTML that needs no other file. Names in it are always escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from advbook import plots
from advbook.evaluation import Findings, Report
from advbook.figures import picture
from advbook.storage import replacing

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Robustness audit</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: auto; padding: 1rem}
table {border-collapse: collapse}
td, th {padding: .2rem .7rem .2rem 0; text-align: left; border-bottom: 1px solid #ccc}
</style>
<h1>Robustness audit</h1>
"""


def sections(
    findings: Findings, gallery: Sequence[tuple[int, Any, Any, int]] = ()
) -> dict[str, str]:
    """Return the report's parts by their titles. `gallery` is that of the job."""
    names, resent = findings.class_names, ""
    if findings.worst_of_10 != findings.robust:
        resent = f" An attacker who sends each image ten times leaves {findings.worst_of_10}."
    parts = {
        "Verdict": f"<p><strong>{escape(findings.verdict)}</strong></p><p>Square brackets hold 95% "
        f"intervals. A better attack can only lower the robust accuracy.{resent}</p>",
        "Warnings": _list(findings.warnings),
        "Notes": _list(findings.notes),
        "Accuracy against the budget": _curve(findings),
        "By class": _table(
            ["output", "class", "images", "clean", "under attack"],
            ((n, names[n], pair[0].count, *pair) for n, pair in findings.by_class.items()),
        ),
        "What each attack added": _table(
            ["attack", "newly broken", "accuracy left"],
            ((name, *added) for name, added in findings.added.items()),
        )
        + _files(findings),
        "Gallery": "".join(_example(findings, *example) for example in gallery)
        or "<p>There is no broken image to show.</p>",
        "Settings and versions": _table(
            ["name", "value"], (findings.settings | findings.versions).items()
        ),
    }
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    start = '<div class="tex2jax_ignore mathjax_ignore" style="overflow-wrap: anywhere">'
    return {title: f"{start}{body}</div>" for title, body in parts.items()}


def save(path: str | Path, parts: Report | dict[str, str]) -> None:
    """Write the report of `evaluation.audit`, or any `sections`, as one HTML file."""
    if isinstance(parts, Report):
        parts = sections(parts.findings, parts.gallery)
    body = "".join(f"<h2>{title}</h2>\n{html}\n" for title, html in parts.items())
    with replacing(Path(path).expanduser()) as partial:
        partial.write_text(_PAGE + body + "</html>\n", "utf-8", errors="replace")


def _files(findings: Findings) -> str:
    real, files = findings.examples.values()
    return "" if files is None else f"<p>Of the {real} examples, {files} work as 8-bit files.</p>"


def _list(items: list[str]) -> str:
    if not items:
        return "<p>None.</p>"
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in items)}</ul>"


def _table(header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    head = line("th", header)
    return (
        '<div style="overflow-x: auto; overflow-wrap: normal">'
        f'<table class="dataframe"><thead>{head}</thead><tbody>{body}</tbody></table></div>'
    )


def _curve(findings: Findings) -> str:
    figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
    curves = {"under the worst attack": findings.curve}
    plots.rate_curves(findings.budgets, curves, xlabel="budget ε", ylabel="accuracy", ax=ax)
    ax.xaxis.set_major_formatter("{x:.3g}")
    rows = zip((f"{budget:.4g}" for budget in findings.budgets), findings.curve, strict=True)
    alt = "Accuracy against the budget, as in the table below"
    caveat = "<p>The verdict covers ε alone. At the other budgets the search was shorter.</p>"
    return (
        picture(figure, alt)
        + _table(["budget", "accuracy"], rows)
        + caveat * (len(findings.budgets) > 2)
    )


def _example(findings: Findings, row: int, clean: Any, attacked: Any, answer: int) -> str:
    image, names = findings.images[row], findings.class_names
    change = plots.signed([attacked - clean])[0]
    strip = plots.mosaic(np.broadcast_arrays(clean, change, attacked), 3, stretch=False)
    caption = f"{names[image['label']]} → {names[answer]}"
    return (
        '<figure style="display: inline-block; vertical-align: top; width: 290px; margin: 6px">'
        + picture(strip, "The image, the magnified change, and the result", width=290)
        + f"<figcaption>{escape(caption)}<br><small>{escape(image['name'])}</small></figcaption>"
        + "</figure>"
    )
