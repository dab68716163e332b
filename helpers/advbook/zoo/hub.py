"""Pretrained networks, which are too large to ship and come from Hugging Face."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import pooch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from advbook.datasets import DownloadError
from advbook.models import detr, vgg


class Source(NamedTuple):
    """Where a network's weights are, and how to read them."""

    repository: str
    read: Callable[[Path], Any]
    revision: str = "main"
    sha256: str | None = None


PRETRAINED = {
    # Not pinned: this port is tested with random weights only, and no result rests on it.
    "imagenet/vgg11": Source("timm/vgg11.tv_in1k", partial(vgg.from_file, vgg.VGG11)),
    "imagenet/vgg16": Source(
        "timm/vgg16.tv_in1k",
        partial(vgg.from_file, vgg.VGG16),
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
    "coco/detr": Source(
        "facebook/detr-resnet-50",
        detr.DETR,
        revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        sha256="830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    ),
}
FILE = "model.safetensors"


def load(name: str, folder: str | Path | None) -> Any:
    """Return a pretrained network, from its repository or from a folder with a copy of it."""
    source = PRETRAINED[name]
    path = Path(folder).expanduser() / FILE if folder else _download(source)
    if source.sha256 and pooch.file_hash(str(path)) != source.sha256:
        raise ValueError(
            f"{path} is damaged, or is not the {FILE} of {source.repository} at revision "
            f"{source.revision}: its SHA-256 differs. Delete {path.resolve()}, and fetch it again."
        )
    return source.read(path)


def _download(source: Source) -> Path:
    try:
        path = huggingface_hub.hf_hub_download(source.repository, FILE, revision=source.revision)
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise DownloadError(
            f"Could not download {source.repository} from Hugging Face. Save its {FILE} in a "
            "folder, and pass that as `folder` (in a notebook, `weights_folder`)."
        ) from error
    return Path(path)
