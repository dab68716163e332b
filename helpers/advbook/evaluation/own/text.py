"""Read the text files that people hand over."""

from pathlib import Path

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what editors and spreadsheets write


def read_text(path: Path) -> str:
    """Return a file's text, without any byte order mark."""
    match = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise ValueError(f"{path} is not text. Save it as UTF-8.")
    return str(match)
