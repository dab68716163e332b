"""Point the book at another repository: python -m scripts.repository URL.

_config.yml holds the address. A page needs its own copy, because Colab opens it alone.
"""

import re
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
PLACEHOLDER = "YOUR_ACCOUNT"
# The address goes into YAML, JSON and a pip command, so it may hold nothing that needs quoting.
_ADDRESS = re.compile(r"(https://github\.com/[\w.-]+/[\w.-]+|file://(/[\w.-]+)+)", re.ASCII)


def address(root: Path = ROOT) -> str:
    return yaml.safe_load((root / "_config.yml").read_text("utf-8"))["repository"]["url"]


def change(url: str, root: Path = ROOT) -> list[Path]:
    """Replace the address everywhere, and return the files that changed."""
    url = url.strip().removesuffix("/")
    if url.startswith("https:"):
        url = url.removesuffix(".git")
    if not _ADDRESS.fullmatch(url):
        raise ValueError(f"URL must look like https://github.com/you/advbook, not {url!r}.")
    old = re.compile(re.escape(address(root)) + r"(?![\w-])")
    changed = []
    for pattern in ("_config.yml", "README.md", "book/**/*.md", "book/**/*.ipynb"):
        for path in sorted(root.glob(pattern)):
            text = path.read_text("utf-8")
            if (new := old.sub(url, text)) != text:
                path.write_text(new, "utf-8")
                changed.append(path.relative_to(root))
    return changed


if __name__ == "__main__":
    try:
        print(*(f"changed {path}" for path in change(sys.argv[1])), sep="\n")
    except ValueError as error:
        sys.exit(str(error))
