"""Download a model from Hugging Face, if what is not on the disk can be a name there."""

import re
from pathlib import Path

import huggingface_hub

from advbook.evaluation.own.formats.errors import cause

# Neither code nor pickles.
FILES = (
    "config.json",
    "preprocessor_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
)
_NAME = re.compile(r"(?P<name>(?P<owner>\w[\w-]*)/\w[\w.-]*)(@(?P<revision>[\w.-]+))?")
_SUFFIXES = {
    *(".bin", ".ckpt", ".h5", ".hdf5", ".json", ".keras", ".onnx", ".pb", ".pkl"),
    *(".pt", ".pt2", ".pth", ".py", ".safetensors", ".tflite", ".torchscript", ".ts", ".zip"),
}


def download(source: str) -> Path:
    """Return the folder of `owner/name` or `owner/name@revision`."""
    missing = f"There is no model at {Path(source).expanduser().absolute()}"
    found = _NAME.fullmatch(source)
    if not found or Path(found["owner"]).exists() or Path(source).suffix.lower() in _SUFFIXES:
        raise FileNotFoundError(f"{missing}.")
    try:
        folder = huggingface_hub.snapshot_download(
            found["name"], revision=found["revision"], allow_patterns=list(FILES)
        )
    except Exception as error:  # its client for HTTP has errors of its own
        raise FileNotFoundError(
            f"{missing}, and Hugging Face gave none by that name. Check the spelling, the "
            f"connection, and for a private model HF_TOKEN. The cause was {cause(error)}"
        ) from error
    return Path(folder)
