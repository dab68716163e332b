"""Training recipes for classifiers. They run on TensorFlow and on JAX."""

from advbook.training.adversarial import Adversarial, RandomFGSM
from advbook.training.classifiers import (
    distil,
    retrain_with_examples,
    train_classifier,
    train_for_intervals,
)
from advbook.training.density import train_pixelcnn
from advbook.training.objectives import (
    Augmented,
    CrossEntropy,
    GaussianNoise,
    GradientPenalty,
    IntervalBounds,
    LabelSmoothing,
    Mixup,
)

__all__ = [
    "Adversarial",
    "Augmented",
    "CrossEntropy",
    "GaussianNoise",
    "GradientPenalty",
    "IntervalBounds",
    "LabelSmoothing",
    "Mixup",
    "RandomFGSM",
    "distil",
    "retrain_with_examples",
    "train_classifier",
    "train_for_intervals",
    "train_pixelcnn",
]
