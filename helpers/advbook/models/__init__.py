"""Networks, and how to read and fit them. Everything here runs on any Keras backend."""

from advbook.models.classifiers import cnn, mlp, pooled, strided
from advbook.models.deep import imitator, resnet, small_vgg
from advbook.models.detr import DETR, Detection
from advbook.models.outputs import Classifier, Logits, checked, logits, predict
from advbook.models.pixelcnn import PixelCNN
from advbook.models.vae import VAE

__all__ = [
    "DETR",
    "VAE",
    "Classifier",
    "Detection",
    "Logits",
    "PixelCNN",
    "checked",
    "cnn",
    "imitator",
    "logits",
    "mlp",
    "pooled",
    "predict",
    "resnet",
    "small_vgg",
    "strided",
]
