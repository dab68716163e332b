"""Training recipes for classifiers. They run on TensorFlow and on JAX."""

from advbook.training.adversarial import TRADES, Adversarial, NoisyFGSM, RandomFGSM
from advbook.training.classifiers import (
    distil,
    retrain_with_examples,
    train_classifier,
    train_for_intervals,
)
from advbook.training.denoising import train_gaussian_denoiser, train_guided_denoiser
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
    "TRADES",
    "Adversarial",
    "Augmented",
    "CrossEntropy",
    "GaussianNoise",
    "GradientPenalty",
    "IntervalBounds",
    "LabelSmoothing",
    "Mixup",
    "NoisyFGSM",
    "RandomFGSM",
    "distil",
    "retrain_with_examples",
    "train_classifier",
    "train_for_intervals",
    "train_gaussian_denoiser",
    "train_guided_denoiser",
    "train_pixelcnn",
]
