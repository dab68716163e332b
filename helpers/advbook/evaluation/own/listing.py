"""Which photos there are, and their classes: from a folder for each class, or from a CSV."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from advbook import images
from advbook.evaluation.own.text import read_text

_LABEL = re.compile(r"(true |ground truth |class )?(labels?|class(es)?|category|target|y)( name)?")
_Row = tuple[int, list[str]]  # a line's number, and its cells


class Listing(NamedTuple):
    """`names` are those for the report, and `keys` the columns that were read."""

    paths: list[Path]
    names: list[str]
    classes: list[Any]
    keys: list[str]
    warnings: list[str]


def of_folder(root: Path) -> Listing:
    """List the photos under each of a folder's folders."""
    files = images.visible(root)
    paths = [path for path in files if images.is_photo(path) and path.parent != root]
    if not paths:
        raise ValueError(f"{root} must hold a folder of photos for each class.")
    names = [path.relative_to(root).as_posix() for path in paths]
    warnings = []
    if skipped := [path.relative_to(root).as_posix() for path in sorted({*files} - {*paths})]:
        warnings.append(
            f"Files that are not photos in a class's folder were left out ({len(skipped)}): "
            + ", ".join(skipped[:5])
        )
    return Listing(paths, names, [name.partition("/")[0] for name in names], [], warnings)


def of_table(table: Path, keys: list[str]) -> Listing:
    """List the photos in a CSV. Their paths start from its folder. `keys` may name two columns."""
    text = read_text(table)
    try:
        rows = max((_rows(text, delimiter) for delimiter in ",;\t|"), key=_likeness)
    except csv.Error as error:
        raise ValueError(f"{table} cannot be read as a CSV: {error}.") from error
    if not _likeness(rows):
        raise ValueError(
            f"{table} must have a column of photos' paths, with their suffixes, and one of labels."
        )
    first = next(n for n, row in enumerate(rows) if any(map(_is_path, row[1])))
    header = rows[first - 1][1] if first else []
    rows = [row for row in rows[first:] if row[1] != header]
    columns = _columns(table, header, rows, keys)

    found: dict[Path, tuple[str, str]] = {}
    for line, cells in rows:
        name, label = (cells[column] if column < len(cells) else "" for column in columns)
        path = _locate(table.parent, name)
        if not path.is_file():
            raise ValueError(f"{table}, line {line}: there is no photo {name!r} at {path}.")
        if not label:
            raise ValueError(f"{table}, line {line}: {name!r} has no label.")
        shown = path.relative_to(table.parent) if path.is_relative_to(table.parent) else path
        entry = shown.name if shown.is_absolute() else shown.as_posix(), label
        if found.setdefault(path.resolve(), entry)[1] != label:
            raise ValueError(
                f"{table}, line {line}: {name!r} is listed before, with another label."
            )

    names, labels = zip(*found.values(), strict=True)
    numbers = [re.fullmatch(r"(\d+)([.,]0+)?", label) for label in labels]
    classes = [int(match[1]) for match in numbers if match] if all(numbers) else list(labels)
    titles = [header[column] for column in columns if column < len(header)]
    return Listing(list(found), list(names), classes, titles, [])


def _locate(folder: Path, name: str) -> Path:
    """Allow for Windows's backslashes, and for macOS, which splits accents from their letters."""
    spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    paths = [folder / each.replace("\\", "/") for each in spellings]
    return next(filter(Path.is_file, paths), paths[0])


def _rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row[1])]


def _likeness(rows: list[_Row]) -> int:
    """Count the rows that have a photo's path and something beside it."""
    return sum(sum(map(bool, cells)) > 1 and any(map(_is_path, cells)) for _, cells in rows)


def _is_path(cell: str) -> bool:
    return images.is_photo(Path(cell))


def _columns(table: Path, header: list[str], rows: list[_Row], keys: list[str]) -> list[int]:
    """Return the column of the paths and that of the labels, unless that would be a guess."""
    titles = [re.sub(r"[\s_]+", " ", title).casefold() for title in header]
    if unknown := [key for key in keys if key not in header]:
        raise ValueError(f"{table} has no column {unknown[0]!r}, only {header}.")
    if keys:
        return [header.index(key) for key in keys]
    cells = [(column, cell) for _, row in rows for column, cell in enumerate(row) if cell]
    paths = Counter(column for column, cell in cells if _is_path(cell))
    path_columns = [column for column, count in paths.items() if count > len(rows) / 2]
    others = sorted({column for column, _ in cells} - {*path_columns})
    named = [n for n, title in enumerate(titles) if _LABEL.fullmatch(title)]
    if len(path_columns) == len(named or others) == 1:
        return path_columns + (named or others)
    raise ValueError(
        f"{table} has the columns {', '.join(map(repr, header)) or 'without a header'}, and it is "
        'ambiguous which hold the paths and the labels. Name the two, as in keys="file, species".'
    )
