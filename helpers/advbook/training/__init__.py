"""Training recipes for classifiers. They run on TensorFlow and on JAX."""

from advbook.training.classifiers import (
    distil,
    retrain_with_examples,
    train_classifier,
    train_for_intervals,
)
from advbook.training.objectives import (
    Adversarial,
    CrossEntropy,
    GaussianNoise,
    GradientPenalty,
    IntervalBounds,
    LabelSmoothing,
    Mixup,
)

__all__ = [
    "Adversarial",
    "CrossEntropy",
    "GaussianNoise",
    "GradientPenalty",
    "IntervalBounds",
    "LabelSmoothing",
    "Mixup",
    "distil",
    "retrain_with_examples",
    "train_classifier",
    "train_for_intervals",
]
