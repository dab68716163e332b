"""Build the book.

book       execute the pages that changed, and render _build/html
publish    the same, but fail if a page cannot run or the repository has no address
html       render the committed outputs
notebooks  execute the pages that changed, and write their outputs and run times into book/
"""

import argparse
import base64
import math
import multiprocessing
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import nbformat
import papermill
from nbformat import NotebookNode
from tqdm import tqdm

from scripts import pages, repository

ROOT = Path(__file__).resolve().parents[1]
THREADS = max((os.cpu_count() or 2) // 2, 1)  # for each page
TIMES = Path("book/reference/measured/pages.md")


def execute_all(root: Path, chosen: list[Path] | None = None) -> dict[Path, pages.Run]:
    """Run two pages at a time, since much of a page's work cannot use a second core."""
    inputs, cache, runs = pages.inputs_hash(root), root / "_build" / "executed", {}
    cache.mkdir(parents=True, exist_ok=True)
    (log := cache / "kernels.log").write_text("")
    chosen = slow_first(root) if chosen is None else chosen
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), _prepare, (log,)) as pool:
        jobs = {pool.submit(pages.execute, page, cache, inputs): page for page in chosen}
        for job in tqdm(as_completed(jobs), "Pages", len(jobs)):
            name = jobs[job].relative_to(root)
            try:
                runs[name] = job.result()
            except papermill.PapermillExecutionError as error:
                pool.shutdown(cancel_futures=True)
                sys.exit(f"{name} failed:{error}")
    return dict(sorted(runs.items()))


def slow_first(root: Path) -> list[Path]:
    """Order the pages by their recorded times, so that no long one is left to run alone."""
    table = (root / TIMES).read_text("utf-8") if (root / TIMES).exists() else ""
    seconds = {root / name: int(time) for name, time in re.findall(r"\(/(\S+)\) \| (\d+)", table)}
    return sorted(pages.find(root), key=lambda page: -seconds.get(page, math.inf))


def _prepare(log: Path) -> None:
    """Give a worker half of the cores, and keep its kernels' start-up logs off the terminal."""
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ.setdefault(name, str(THREADS))


def write_times(runs: dict[Path, pages.Run], root: Path) -> None:
    """Write the table of run times that the page for lecturers includes, in the book's order."""
    order, lines = (root / "_toc.yml").read_text(), ["| Page | Seconds |", "|---|---|"]
    for name in sorted(runs, key=lambda name: order.index(name.with_suffix("").as_posix())):
        notebook, _, seconds = runs[name]
        title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
        time = "not run" if seconds is None else f"{seconds:.0f}"
        lines.append(f"| [{title}](/{name.as_posix()}) | {time} |")
    lines.append(f"\nMeasured two pages at a time, on {os.cpu_count()} {platform.machine()} cores.")
    (root / TIMES).parent.mkdir(parents=True, exist_ok=True)
    (root / TIMES).write_text("\n".join(lines) + "\n", "utf-8")


def write(notebooks: dict[Path, NotebookNode], root: Path) -> None:
    """Write the pages, and each figure whose cell asks for a copy in book/_static."""
    for name, notebook in notebooks.items():
        nbformat.write(notebook, root / name)
        for cell in pages.code_cells(notebook):
            if file_name := cell.metadata.get("export_figure"):
                (png,) = (
                    o.data["image/png"] for o in cell.outputs if "image/png" in o.get("data", ())
                )
                (root / "book" / "_static" / file_name).write_bytes(base64.b64decode(png))


def render(root: Path, output: Path, notebooks: dict[Path, NotebookNode]) -> Path:
    """Render a copy of the book, with these pages in it, and return `output`/_build/html."""
    source, html = output / "_build" / "source", output / "_build" / "html"
    for stale in (source, html, output / "_build" / ".doctrees"):
        shutil.rmtree(stale, ignore_errors=True)
    shutil.copytree(root / "book", source / "book")
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(root / name, source)
    write(notebooks, source)
    jupyter_book = Path(sys.executable).with_name("jupyter-book")
    options = ["--path-output", output, "--warningiserror", "--keep-going", "--quiet"]
    # Its warnings go to stderr; stdout only repeats the settings.
    if subprocess.run(
        [jupyter_book, "build", source, *options], stdout=subprocess.DEVNULL
    ).returncode:
        sys.exit("Jupyter Book could not render the book; see its warnings above.")
    return html


def main(command: str, root: Path = ROOT) -> None:
    if command == "publish" and repository.PLACEHOLDER in repository.address(root):
        sys.exit("The repository's address is the placeholder. Run `make repository URL=...`.")
    runs = {} if command == "html" else execute_all(root)
    notebooks = {name: run.notebook for name, run in runs.items()}
    summary = [f"{name}: {run.status}" for name, run in runs.items()]
    if command == "publish" and any(run.seconds is None for run in runs.values()):
        sys.exit("\n".join([*summary, "Every page must run before the book is published."]))
    if command == "notebooks":
        write(notebooks, root)
        write_times(runs, root)
    else:
        summary.append(f"Open {render(root, root, notebooks).relative_to(root) / 'index.html'}")
    print(*summary, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["book", "publish", "html", "notebooks"])
    main(parser.parse_args().command)
