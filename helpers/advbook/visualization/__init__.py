"""Look inside a convolutional network. Layers are numbered as in torchvision's feature stack."""

from advbook.visualization.ascent import maximise
from advbook.visualization.gradients import attention, grad_cam
from advbook.visualization.search import Patch, top_patches
from advbook.visualization.stack import feature_maps, feature_stack, receptive_field, responses

__all__ = [
    "Patch",
    "attention",
    "feature_maps",
    "feature_stack",
    "grad_cam",
    "maximise",
    "receptive_field",
    "responses",
    "top_patches",
]
