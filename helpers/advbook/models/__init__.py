"""Networks, and how to read and fit them. Everything here runs on any Keras backend."""

from advbook.models.classifiers import cnn
from advbook.models.outputs import Classifier, Logits, logits, predict
from advbook.models.vae import VAE

__all__ = ["VAE", "Classifier", "Logits", "cnn", "logits", "predict"]
