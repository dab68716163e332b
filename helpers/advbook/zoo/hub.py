"""Pretrained networks, which are too large to ship and come from Hugging Face."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from advbook.datasets import DownloadError
from advbook.models import detr, vgg

PRETRAINED: dict[str, tuple[str, Callable[[Path], Any]]] = {
    "imagenet/vgg11": ("timm/vgg11.tv_in1k", partial(vgg.from_file, vgg.VGG11)),
    "imagenet/vgg16": ("timm/vgg16.tv_in1k", partial(vgg.from_file, vgg.VGG16)),
    "coco/detr": ("facebook/detr-resnet-50", detr.DETR),
}
FILE = "model.safetensors"


def load(name: str, folder: str | Path | None) -> Any:
    """Return a pretrained network, from its repository or from a folder with a copy of it."""
    repository, read = PRETRAINED[name]
    try:
        if folder:
            path = Path(folder).expanduser() / FILE
        else:
            path = Path(huggingface_hub.hf_hub_download(repository, FILE))
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise DownloadError(
            f"Could not download {repository} from Hugging Face. Save its {FILE} in a folder, "
            "and pass that as `folder` (in a notebook, `weights_folder`)."
        ) from error
    return read(path)
