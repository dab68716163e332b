"""Files that hold plain arrays and a JSON header. Reading one runs no code."""

import hashlib
import json
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

_PACKAGE = Path(__file__).resolve().parent
# The wheel carries data/ inside the package; a checkout has it at the root.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1] / "data"
ESTIMATE_KEY = "advbook_estimate"  # where a notebook's output keeps a rate, in its metadata
_CHECKSUM = "arrays_sha256"


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written in full."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Raise unless files can be written in this folder, which need not exist yet."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(f"Nothing can be written in {folder}: {error.strerror}.") from error


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    """Return the SHA-256 of the arrays' bytes, in order."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def save_arrays(
    path: str | Path,
    arrays: Sequence[np.ndarray],
    header: dict[str, Any],
    *,
    kind: str,
    version: int,
) -> None:
    """Write a safetensors file. A float32 array that float16 holds exactly is stored as such."""
    tensors = {str(index): _narrow(np.asarray(a, order="C")) for index, a in enumerate(arrays)}
    facts = {"kind": kind, "format_version": version, _CHECKSUM: fingerprint(tensors.values())}
    metadata = {"advbook": json.dumps(facts | header)}
    with replacing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(tensors, metadata))


def load_arrays(
    path: str | Path, *, kind: str, version: int
) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Read what `save_arrays` wrote, refusing any other kind of file or format version.

    The arrays must match their checksum, unless the file is so old that it has none.
    """
    path = Path(path).expanduser()
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get("advbook", "{}"))
            if header.get("kind") != kind:
                raise ValueError(f"{path} is not an advbook {kind} file.")
            if header["format_version"] != version:
                raise ValueError(
                    f"{path} has format version {header['format_version']}, and this advbook "
                    f"reads version {version}. Upgrade advbook to open it."
                )
            arrays = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or is not an advbook {kind} file: {error}") from error
    if _CHECKSUM in header and header.pop(_CHECKSUM) != fingerprint(arrays):
        raise ValueError(f"{path} is damaged: its arrays do not match their SHA-256. Replace it.")
    return [a.astype(np.float32) if a.dtype == np.float16 else a for a in arrays], header


def _narrow(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.float32:
        return array
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if np.array_equal(half, array) else array
