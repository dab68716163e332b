"""Match the data's classes to the model's outputs."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from advbook.evaluation.own.text import read_text
from advbook.inputs import as_labels, as_list

_NUMBERED = re.compile(r"(\d+)[\s:.,;)]+(\S.*)")


def read_names(class_names: Any) -> list[str]:
    """Return the names in a list, in text with commas, or in a .txt with one on each line."""
    if not str(class_names).lower().endswith(".txt"):
        return as_list("class_names", class_names)
    text = read_text(Path(class_names).expanduser())
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        raise ValueError(f"{class_names} is empty. It must list one class on each line.")
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    if sorted(numbered) in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        return [numbered[number] for number in sorted(numbered)]
    return lines


def number_classes(
    found: Sequence[int] | Sequence[str], names: list[str], count: int
) -> tuple[list[str], np.ndarray]:
    """Return the names of the model's `count` outputs, and each image's number among them.

    `found` holds each image's class in the data, and `names` may be empty.
    """
    if names and len(names) != count:
        raise ValueError(f"class_names has {len(names)} names, and the model has {count} classes.")
    numerals = list(map(str, range(count)))
    if isinstance(found[0], int):
        if not all(name.isdecimal() for name in names) or not names:
            return names or numerals, as_labels(found, len(found), count)
        if not set(map(str, found)) <= set(names):
            return names, as_labels(found, len(found), count)
    distinct = sorted(set(map(str, found)))
    are_numbers = all(name.isdecimal() and int(name) < count for name in distinct)
    if not names and len(distinct) == count:
        names = distinct  # in the order in which Keras and torchvision number them
    elif not names and not are_numbers:
        raise ValueError(
            f"The model has {count} classes, and the data has {len(distinct)}: "
            f"{', '.join(distinct[:20])}. List all the model's classes in class_names, in order."
        )
    if are_numbers and not set(distinct) <= set(names):
        return names or numerals, np.array(found).astype(np.int64)
    numbers = {name: _number(name, names) for name in distinct}
    return names, np.array([numbers[str(name)] for name in found])


def _number(name: str, names: list[str]) -> int:
    """Find a class by its name or, failing that, by one of its synonyms in any case."""
    exact = [n for n, other in enumerate(names) if _plain(other) == _plain(name)]
    alike = exact or [
        n
        for n, other in enumerate(names)
        if _loose(name) in map(_loose, [other, *other.split(",")])
    ]
    if len(alike) == 1:
        return alike[0]
    choice = f"It fits the outputs {', '.join(map(str, alike))}" if alike else "It fits none"
    raise ValueError(
        f"The data's class {name!r} must appear once in class_names. {choice}, of "
        f"{', '.join(map(repr, names[:5]))}{', ...' * (len(names) > 5)}. Rename it, or name all "
        "classes by their outputs' numbers."
    )


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip()  # macOS splits accents in folders' names


def _loose(name: str) -> str:
    return _plain(name).casefold().replace("_", " ")
