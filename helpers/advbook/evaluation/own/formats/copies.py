"""A private copy of a model's files, so that what is checked and hashed is what is loaded."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def private_copy(path: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """Yield a copy of a file, or of the files in a folder that match, alone in a new folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        copy = Path(scratch, "model")
        if path.is_dir():
            copy.mkdir()
            for file in {file for each in patterns for file in path.glob(each) if file.is_file()}:
                target = copy / file.relative_to(path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        else:
            shutil.copyfile(path, copy)
        yield copy


def digest(content: Path | bytes | Sequence[Path | bytes]) -> str:
    """Return the SHA-256 of bytes or a file, or of the SHA-256s of several or of a folder's."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    if not isinstance(content, Path):
        return digest("".join(map(digest, content)).encode())
    if content.is_dir():
        return digest([path for path in sorted(content.rglob("*")) if path.is_file()])
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
