"""`package.module:function` or `file.py:function`, which builds a torch.nn.Module."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors.torch
import torch

from advbook.evaluation.own.formats.copies import digest
from advbook.evaluation.own.formats.errors import explained
from advbook.evaluation.own.formats.pytorch import SavedModule, likely_shape, tensors

_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net")
_PREFIXES = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile and Lightning


def read(source: Path, weights: Path | None = None) -> SavedModule:
    where, _, name = str(source).rpartition(":")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise FileNotFoundError(f"There is no file at {Path(where).absolute()}.")
    if weights and not weights.is_file():
        raise FileNotFoundError(f"There are no weights at {weights.absolute()}.")
    with _importing_from(Path(where).parent):
        with explained(f"{where} must be importable from the working directory."):
            module, code = _imported(where, is_file)
        with explained(f"{name} must be a function that builds the model, with no arguments."):
            network = getattr(module, name)()
    if not isinstance(network, torch.nn.Module):
        raise ValueError(f"{name} must return a torch.nn.Module, not {type(network).__name__}.")
    if weights:
        values = [weights.read_bytes()]
        _load(network, weights.name, values[0])
    else:
        values = [_raw(value) for value in network.state_dict().values() if torch.is_tensor(value)]
    network.eval()
    sha256 = digest([code, name.encode(), *values])
    return SavedModule(network, likely_shape(network), sha256=sha256)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, entry := str(folder.absolute()))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(entry)


def _imported(where: str, is_file: bool) -> tuple[ModuleType, bytes]:
    """Return a module and its source. The user's own runs afresh, since it may have been edited."""
    if is_file:
        spec = importlib.util.spec_from_file_location(f"_audited_{Path(where).stem}", where)
    else:
        spec = importlib.util.find_spec(where)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"there is no module named {where}")
    file = Path(spec.origin)
    code = file.read_bytes()
    if not is_file and {"site-packages", "dist-packages"} & set(file.parts):
        return importlib.import_module(where), code
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(code, file, "exec"), vars(module))
    except SystemExit:  # its status could pass for the audit's
        raise ImportError('it exits on import. Put that under if __name__ == "__main__"') from None
    return module, code


def _load(network: torch.nn.Module, name: str, file: bytes) -> None:
    with explained(f"{name} must be as from torch.save(model.state_dict(), path), or safetensors."):
        state = safetensors.torch.load(file) if name.endswith(".safetensors") else tensors(file)
        state = _unwrapped(state, set(network.state_dict()))
    with explained(f"{name} must hold the weights of the network that the function builds."):
        network.load_state_dict(state)


def _unwrapped(state: Any, wanted: set[str]) -> Any:
    """Take the state dictionary out of a checkpoint, and the wrappers' names off its keys."""
    while nests := [state[key] for key in _NESTS if isinstance(state.get(key), Mapping)]:
        state = nests[0]
    for prefix in 2 * _PREFIXES:  # wrappers come in either order
        if not wanted & state.keys() and all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state


def _raw(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
