"""The settings behind every shipped model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassifierRecipe:
    dataset: str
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
    RECIPES[f"{_dataset}/vae-detector"] = DetectorRecipe(_dataset, _classifier)
    for _name, _loss in ABLATION.items():
        RECIPES[f"{_dataset}/small-vae-{_name}"] = DetectorRecipe(
            _dataset, _classifier, width=0.25, **_loss
        )
