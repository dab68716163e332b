"""Open a saved classifier, and give it the book's form: pixels in [0, 1] in, scores out."""

import importlib
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py

from advbook.evaluation.own.formats import hub
from advbook.evaluation.own.formats.errors import explained, needing
from advbook.evaluation.own.formats.saved import Adapted, Saved, Scaling

__all__ = ["Adapted", "Saved", "Scaling", "open_model"]

_FUNCTION = re.compile(r"(.+\.py|[\w.]+):[^\W\d]\w*")
# The extra that each format needs. A Keras file asks for its own, if Keras 2 wrote it.
_EXTRAS = {
    "exported": "torch",
    "torchscript": "torch",
    "function": "torch",
    "huggingface": "huggingface",
    "onnx_file": "onnx",
}
_FOLDERS = {
    "saved_model.pb": "saved_model",
    "model.weights.h5": "keras_file",
    "config.json": "huggingface",
}
_ARCHIVES = {
    "config.json": "keras_file",
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "constants.pkl": "torchscript",
}
_KNOWN = (
    "Pass a whole model: .keras, .h5, a SavedModel's folder, .pt2, TorchScript, .onnx, a Hugging "
    "Face name or folder, or package.module:function."
)
_DAMAGED = "Copy or save it again."
_WEIGHTS = (
    "Pass package.module:function, which builds the network, with a state dictionary as its "
    "weights; or save the model with torch.export.save."
)


def open_model(source: str | Path, weights: str | Path = "") -> Saved:
    """Open a file, a folder, `package.module:function` or a Hugging Face name.

    `weights` is a state dictionary, for the function. The page on formats has the details.
    """
    text, path = str(source), Path(source).expanduser()
    if not text.strip():
        raise ValueError(f"No model is named. {_KNOWN}")
    if path.is_file() and path.name in _FOLDERS.keys() - {"model.weights.h5"}:
        path = path.parent
    try:
        if path.exists():
            kind, arguments = _kind(path), [path]
        elif _FUNCTION.fullmatch(text):
            kind, arguments = "function", [path, Path(weights).expanduser()][: 1 + bool(weights)]
        else:
            kind, arguments = "huggingface", [hub.download(text)]
        if weights and kind != "function":
            raise ValueError("It holds its own weights. Only package.module:function takes more.")
        with needing(_EXTRAS.get(kind)):
            reader = importlib.import_module(f"advbook.evaluation.own.formats.{kind}")
        return replace(reader.read(*arguments), name=path.resolve().name)
    except ValueError as error:
        raise ValueError(f"{text} cannot be loaded. {error}") from error


def _kind(path: Path) -> str:
    """Return the name of the module that reads this. Suffixes mislead, so contents decide."""
    if path.is_dir():
        for name, kind in _FOLDERS.items():
            if (path / name).is_file():
                return kind
        raise ValueError(f"The folder has neither saved_model.pb nor config.json. {_KNOWN}")
    if h5py.is_hdf5(path):
        return "keras_file"
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"PK"):
        return _archive_kind(path)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("It is a Git LFS pointer, and not the model. Run `git lfs pull`.")
    if path.suffix == ".safetensors":
        raise ValueError(f"It holds only weights. {_WEIGHTS} For Hugging Face, pass the folder.")
    if start.startswith(b"\x80"):
        raise _pickled()
    if path.suffix.lower() == ".onnx" or start.startswith(b"\x08"):  # its first field's tag
        return "onnx_file"
    if path.suffix in (".keras", ".h5", ".hdf5", ".pt", ".pt2"):
        raise ValueError(f"It is damaged: it does not begin as such a file does. {_DAMAGED}")
    if path.suffix == ".py":
        raise ValueError(f"Name the function that builds the model, as in {path.name}:build.")
    raise ValueError(f"Its format is unknown. {_KNOWN}")


def _archive_kind(path: Path) -> str:
    with explained(f"It is damaged, or was cut short. {_DAMAGED}"), zipfile.ZipFile(path) as file:
        names = {name.rpartition("/")[2] for name in file.namelist()}
    for name, kind in _ARCHIVES.items():
        if name in names:
            return kind
    if "data.pkl" in names:
        raise _pickled()
    raise ValueError(f"It is an archive with no model at its top. Unpack it. {_KNOWN}")


def _pickled() -> ValueError:
    return ValueError(
        "It is a pickle, as from torch.save: either weights alone, or a whole model, which is "
        f"never unpickled since that runs code. {_WEIGHTS}"
    )
