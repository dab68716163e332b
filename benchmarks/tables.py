"""Print a benchmark's table, and store it for the book's performance page."""

import os
import platform
from pathlib import Path

MEASURED = Path(__file__).resolve().parents[1] / "book" / "reference" / "measured"


def publish(name: str, rows: list[dict[str, str]], software: str) -> None:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    text = f"{table}\nMeasured on {os.cpu_count()} {platform.machine()} cores, with {software}.\n"
    print(text)
    MEASURED.mkdir(exist_ok=True)
    (MEASURED / f"{name}.md").write_text(text, "utf-8")
