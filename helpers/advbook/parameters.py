"""Check the parameters that papermill has put into a running notebook."""

import ast
import difflib
from fractions import Fraction
from typing import Any

_INJECTED = "# Parameters\n"  # how papermill's own cell begins


def check(namespace: dict[str, Any]) -> None:
    """Stop at a name that the notebook does not declare, or a value that does not fit its type.

    Call it with `globals()`, after a `parameters` cell of annotated assignments. papermill itself
    only warns of a misspelt name, and then runs with the default. A `float` may be given as a
    fraction, such as `8/255`, and a `str` as a bare number; both are converted in place.
    """
    cells = namespace.get("In", [])  # the source of the cells that have run
    places = [n for n, cell in enumerate(cells) if cell.startswith(_INJECTED)]
    if not places:
        return
    declared: dict[str, str] = {}
    for cell in cells[: places[-1]]:
        lines = [line for line in ast.parse(cell).body if isinstance(line, ast.AnnAssign)]
        declared |= {ast.unparse(line.target): ast.unparse(line.annotation) for line in lines}
    given = (line for line in ast.parse(cells[places[-1]]).body if isinstance(line, ast.Assign))
    for name in (ast.unparse(line.targets[0]) for line in given):
        if name.startswith("PAPERMILL_"):  # its option --inject-paths
            continue
        if name not in declared:
            close = difflib.get_close_matches(name, declared, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(declared)}."
            raise ValueError(f"This notebook has no parameter {name!r}. {hint}")
        if isinstance(namespace.get(name), (str, int, float)):
            namespace[name] = _converted(name, namespace[name], declared[name])


def _converted(name: str, value: str | float, kind: str) -> Any:
    if kind == "bool" and not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, with a capital, not {value!r}.")
    if kind == "float" and isinstance(value, str):
        try:
            above, slash, below = value.partition("/")
            return float(Fraction(above) / Fraction(below if slash else 1))
        except (ValueError, ZeroDivisionError):
            raise ValueError(
                f"{name} must be a number such as 0.03 or 8/255, not {value!r}."
            ) from None
    return str(value) if kind == "str" else value
