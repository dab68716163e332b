"""Networks, and how to read and fit them. Everything here runs on any Keras backend."""

from advbook.models.classifiers import cnn, mlp, pooled, strided
from advbook.models.outputs import Classifier, Logits, checked, logits, predict
from advbook.models.vae import VAE

__all__ = [
    "VAE",
    "Classifier",
    "Logits",
    "checked",
    "cnn",
    "logits",
    "mlp",
    "pooled",
    "predict",
    "strided",
]
