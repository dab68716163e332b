"""A .keras or HDF5 file. It is checked before any Keras sees it."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import keras

from advbook.evaluation.own.formats.copies import digest, private_copy
from advbook.evaluation.own.formats.errors import explained, needing
from advbook.evaluation.own.formats.saved import Saved

EXPORT = "Where the model still loads, write it with model.export(folder), and pass that folder."
_DAMAGED = "It is damaged, or was cut short. Copy or save it again."
_MEMBERS = ("config.json", "metadata.json", "model.weights.h5")
# The names under which tf.nn's functions are saved, when they serve as activations.
ALIASES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}


def read(path: Path) -> Saved:
    with private_copy(path, _MEMBERS) as copy:
        sha256 = digest(copy)
        if copy.is_file():  # Keras goes by the suffix
            copy = copy.rename(copy.with_suffix(".h5" if h5py.is_hdf5(copy) else ".keras"))
        version, config = _header(copy)
        if any(part.get("class_name") in ("Lambda", "__lambda__") for part in parts(config)):
            raise ValueError(f"It has a Lambda layer, which is code, and is not run. {EXPORT}")
        model = _load(copy, version, config)
    if len(getattr(model, "inputs", None) or ()) != 1:
        raise ValueError("It must have one input, an image, declared with keras.Input.")
    if len(model.outputs) != 1:
        raise ValueError("It has several outputs. Save a model with the class scores alone.")
    return Saved(
        partial(model, training=False),
        tuple(model.inputs[0].shape[1:]),
        sha256=sha256,
        network=model if isinstance(model, keras.Model) else None,
    )


def parts(config: Any) -> Iterator[dict[str, Any]]:
    """Yield every dictionary in a configuration, those of nested models too."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list):
        for value in config:
            yield from parts(value)


def _load(file: Path, version: str, config: Any) -> Any:
    """Prefer Keras 3, whose models can be trained, wherever it reads the file rightly."""
    failure = explained(f"Keras {version} wrote it, and it cannot be rebuilt here. {EXPORT}")
    if not version.startswith(("1.", "2.")):
        with failure:
            return _keras_3(file)
    if not any(map(_means_otherwise_in_keras_3, parts(config))):
        with suppress(Exception):
            return _keras_3(file)
    with needing("keras2"):
        from advbook.evaluation.own.formats import keras_2
    keras_2.require_plain(config)
    with failure:
        return keras_2.load(file)


def _keras_3(file: Path) -> keras.Model:
    aliases = {alias: keras.activations.get(name) for alias, name in ALIASES.items()}
    return keras.saving.load_model(file, aliases, compile=False, safe_mode=True)


def _means_otherwise_in_keras_3(part: dict[str, Any]) -> bool:
    """Keras 3 has another slope for hard_sigmoid, and overrides a layer's own training=True."""
    return "hard_sigmoid" in part.values() or part.get("training") is True


def _header(file: Path) -> tuple[str, Any]:
    """Return the version of Keras that wrote a self-contained file, and its configuration."""
    with explained(_DAMAGED):
        if file.suffix == ".h5":
            weights = file
            with h5py.File(file) as hdf5:
                version = hdf5.attrs.get("keras_version", "2.x")
                config = json.loads(hdf5.attrs.get("model_config", "null"))
        else:
            folder = file if file.is_dir() else _unpacked(file)
            weights = folder / "model.weights.h5"
            version = json.loads((folder / "metadata.json").read_bytes())["keras_version"]
            config = json.loads((folder / "config.json").read_bytes())
        link = _first_link(weights)
    if link:
        raise ValueError(f"Its entry {link} links to data elsewhere, which is not read.")
    if not isinstance(config, dict):
        raise ValueError("It holds only weights. Save the whole model, with model.save.")
    config.pop("compile_config", None)  # which is never loaded
    return version.decode() if isinstance(version, bytes) else str(version), config


def _unpacked(file: Path) -> Path:
    folder = file.with_name("unpacked")
    with zipfile.ZipFile(file) as archive:
        archive.extractall(folder, _MEMBERS)
    return folder


def _first_link(file: Path) -> str | None:
    """Return the name of an entry through which HDF5 could read another file."""
    with h5py.File(file) as hdf5:

        def visit(name: str, link: Any) -> str | None:
            if not isinstance(link, h5py.HardLink):
                return name
            entry = hdf5[name]
            elsewhere = isinstance(entry, h5py.Dataset) and (entry.external or entry.is_virtual)
            return name if elsewhere else None

        return hdf5.visititems_links(visit)
