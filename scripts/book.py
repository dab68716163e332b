"""Build the book.

book       execute the pages that changed, and render _build/html
html       render the committed outputs
notebooks  execute the pages that changed, and write their outputs into book/
"""

import argparse
import base64
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
from nbformat import NotebookNode

from scripts import pages

ROOT = Path(__file__).resolve().parents[1]


def execute_all(root: Path) -> tuple[dict[Path, NotebookNode], list[str]]:
    """Return every page with its outputs, and a summary line for each."""
    inputs, notebooks, summary = pages.inputs_hash(root), {}, []
    for page in pages.find(root):
        name = page.relative_to(root)
        try:
            notebooks[name], status = pages.execute(page, root / "_build" / "executed", inputs)
        except papermill.PapermillExecutionError as error:
            sys.exit(f"{name} failed:{error}")
        summary.append(f"{name}: {status}")
    return notebooks, summary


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
    notebooks, summary = ({}, []) if command == "html" else execute_all(root)
    if command == "notebooks":
        write(notebooks, root)
    else:
        summary.append(f"Open {render(root, root, notebooks).relative_to(root) / 'index.html'}")
    print(*summary, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["book", "html", "notebooks"])
    main(parser.parse_args().command)
