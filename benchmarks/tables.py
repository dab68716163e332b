"""Print a benchmark's table, and store it for the book's performance page."""

import os
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

MEASURED = Path(__file__).resolve().parents[1] / "book" / "reference" / "measured"


def timed(function: Callable[..., Any], *arguments: Any, **settings: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **settings)
    return time.perf_counter() - started, result


def versions(*packages: str) -> str:
    return ", ".join(f"{name} {version(name)}" for name in packages)


def publish(name: str, rows: list[dict[str, str]], software: str) -> None:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    cores = (
        f"{os.environ.get('OMP_NUM_THREADS', 'all')} of {os.cpu_count()} {platform.machine()} cores"
    )
    text = f"{table}\nMeasured on {cores}, with {software}.\n"
    print(text)
    MEASURED.mkdir(exist_ok=True)
    (MEASURED / f"{name}.md").write_text(text, "utf-8")
