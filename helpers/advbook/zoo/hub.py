"""Pretrained networks, which are too large to ship and come from Hugging Face."""

from pathlib import Path

import huggingface_hub
import keras
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from advbook.datasets import DownloadError
from advbook.models import vgg

PRETRAINED = {
    "imagenet/vgg11": ("timm/vgg11.tv_in1k", vgg.VGG11),
    "imagenet/vgg16": ("timm/vgg16.tv_in1k", vgg.VGG16),
}
FILE = "model.safetensors"


def load(name: str, folder: str | Path | None) -> keras.Model:
    """Return a pretrained network, from its repository or from a folder with a copy of it."""
    repository, blocks = PRETRAINED[name]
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
    model = vgg.vgg(blocks)
    vgg.read_weights(model, path)
    return model
