"""Trained models that ship with the package, each with a card that says how it was made."""

from advbook.zoo.loading import card, load, names, weights_hash
from advbook.zoo.training import obtain, train

__all__ = ["card", "load", "names", "obtain", "train", "weights_hash"]
