"""An exported program, as torch.export.save writes it.

torch.export.load unpickles whatever an archive asks it to, and loads any compiled library in it.
So it is given a new archive, with only the graph and plain tensors.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils._sympy.numbers import int_oo

from advbook.evaluation.own.formats.copies import digest
from advbook.evaluation.own.formats.errors import explained
from advbook.evaluation.own.formats.pytorch import SavedModule, tensors

_KEPT = re.compile(
    r"[^/]+/(archive_format|archive_version|byteorder|\.data/version|models/model\.json"
    r"|data/(weights|constants|sample_inputs)/(model\.pt|model_\w+\.json|(weight|tensor)_\d+))"
    r"|version|serialized_exported_program\.json|serialized_\w+\.pt"  # until PyTorch 2.7
)


def read(path: Path) -> SavedModule:
    file = path.read_bytes()
    mend = f"It must be a program of plain tensors that PyTorch {torch.__version__} can read."
    with explained(mend):
        program = torch.export.load(_without_pickles(file))
        module = program.module(check_guards=False)  # the guards are Python source
    signature = program.graph_signature
    if len(signature.user_inputs) != 1 or len(signature.user_outputs) != 1:
        raise ValueError("It must have one input, the images, and one output, the class scores.")
    (takes,) = (
        node.meta["val"] for node in program.graph.nodes if node.name in signature.user_inputs
    )
    return SavedModule(
        module,
        tuple(size if isinstance(size, int) else None for size in takes.shape[1:]),
        sha256=digest(file),
        dtype=takes.dtype,
        batch_size=_batch_size(program, takes.shape[0]),
    )


def _batch_size(program: torch.export.ExportedProgram, size: Any) -> int | None:
    """Return a batch size that the program takes, or None if it takes any."""
    if isinstance(size, int):
        return size
    allowed = program.range_constraints[size.node.expr]
    if allowed.lower <= 2 and allowed.upper == int_oo:  # PyTorch lets 1 pass for 2
        return None
    return int(max(allowed.lower, min(allowed.upper, 8)))


def _without_pickles(file: bytes) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(file)) as old, zipfile.ZipFile(copy, "w") as new:
        for name in filter(_KEPT.fullmatch, dict.fromkeys(old.namelist())):
            new.writestr(name, _cleaned(name, old.read(name)))
    copy.seek(0)
    return copy


def _cleaned(name: str, member: bytes) -> bytes:
    if name.endswith(".json"):
        return json.dumps(json.loads(member, object_hook=_plain)).encode()
    if name.endswith(".pt") and member:
        torch.save(tensors(member), rewritten := io.BytesIO())
        return rewritten.getvalue()
    return member


def _plain(entry: dict[str, Any]) -> dict[str, Any]:
    """Refuse an entry that points to a pickle, and move a device to the CPU."""
    if "path_name" in entry:
        raw = re.fullmatch(r"(weight|tensor)_\d+", entry["path_name"])
        if entry["use_pickle"] or not raw:
            raise ValueError(f"{entry['path_name']} is a pickled object, and is never unpickled")
    return {"type": "cpu", "index": None} if entry.keys() == {"type", "index"} else entry
