"""The settings behind every shipped model."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ClassifierRecipe:
    dataset: str
    architecture: str = "cnn"
    method: str = "CrossEntropy"  # an objective or a function of `advbook.training`
    settings: dict[str, Any] = field(default_factory=dict)  # the method's own
    epochs: int = 12
    batch_size: int = 128
    learning_rate: float = 2e-3
    seed: int = 0


@dataclass(frozen=True)
class DetectorRecipe:
    dataset: str
    classifier: str
    latent_dim: int = 50
    width: float = 1.0
    samples: int = 2
    temperature: float = 1.0
    w_model: float = 1.0
    w_recon: float = 0.0
    beta: float = 0.0
    epochs: int = 4
    batch_size: int = 64
    learning_rate: float = 1e-3
    false_positive_rate: float = 0.05
    seed: int = 0


Recipe = ClassifierRecipe | DetectorRecipe

# Quarter-width detectors that differ from each other in their loss alone.
ABLATION: dict[str, dict] = {
    "predictions": {},
    "predictions-prior": {"beta": 0.01},
    # With a pixel term and no prior, so narrow a decoder draws flat grey patches on MNIST.
    "all-terms": {"w_recon": 0.01, "beta": 0.01},
    "pixels-prior": {"w_model": 0.0, "w_recon": 1.0, "beta": 1.0},
    "sharpened": {"temperature": 0.5},
}

RECIPES: dict[str, Recipe] = {}
for _dataset in ("mnist", "fashion_mnist"):
    _classifier = f"{_dataset}/cnn"
    RECIPES[_classifier] = ClassifierRecipe(_dataset)
    for _architecture in ("strided", "mlp", "linear"):
        RECIPES[f"{_dataset}/{_architecture}"] = ClassifierRecipe(_dataset, _architecture, epochs=6)
    RECIPES[f"{_dataset}/vae-detector"] = DetectorRecipe(_dataset, _classifier)
    for _name, _loss in ABLATION.items():
        RECIPES[f"{_dataset}/small-vae-{_name}"] = DetectorRecipe(
            _dataset, _classifier, width=0.25, **_loss
        )


def _defended(method: str, epochs: int = 6, rate: float = 2e-3, **settings: Any) -> Recipe:
    return ClassifierRecipe("mnist", "strided", method, settings, epochs, learning_rate=rate)


# The same network as mnist/strided, so that they differ from it in their training alone.
RECIPES |= {
    "mnist/label-smoothing": _defended("LabelSmoothing", smoothing=0.1),
    "mnist/distilled": _defended("distil", temperature=100.0),
    "mnist/mixup": _defended("Mixup", alpha=1.0),
    "mnist/gradient-penalty": _defended("GradientPenalty", weight=10.0),
    "mnist/adversarial-retrained": _defended("retrain_with_examples", epsilon=0.3),
    "mnist/adversarial-fgsm": _defended(
        "Adversarial", 10, epsilon=0.3, steps=1, random_start=False, clean_weight=0.5, ramp=0.1
    ),
    # Over ten epochs, its accuracy under PGD on validation images collapses.
    "mnist/adversarial-fast": _defended("Adversarial", 5, epsilon=0.3, steps=1, step_size=0.375),
    "mnist/adversarial-bim": _defended("Adversarial", epsilon=0.3, random_start=False, ramp=0.1),
    # A budget a little over the 0.3 of the evaluation makes up for so short an attack.
    "mnist/adversarial-pgd": _defended("Adversarial", 24, 3e-3, epsilon=0.34, steps=8, ramp=0.1),
    "mnist/interval-bounds": _defended("train_for_intervals", 50, epsilon=0.36),
    "mnist/gaussian-noise": _defended("GaussianNoise", 10, sigma=0.5),
}
