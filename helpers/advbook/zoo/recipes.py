"""The settings behind every shipped model."""

from dataclasses import dataclass, field, replace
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
class IntervalRecipe(ClassifierRecipe):
    """A classifier that is trained on interval bounds."""

    architecture: str = "normalised-cnn"
    method: str = "train_for_intervals"
    weight_decay: float = 0.0
    optimizer: str = "adam"
    clip: float = 10.0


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


@dataclass(frozen=True)
class AugmentedRecipe(ClassifierRecipe):
    """A classifier that is trained on mirrored and shifted images."""

    batch_size: int = 256
    learning_rate: float = 4e-3
    weight_decay: float = 0.15
    shift: int = 4
    optimizer: str = "adam"


@dataclass(frozen=True)
class TunedRecipe(AugmentedRecipe):
    """The classifier `start`, trained further."""

    start: str = "resnet"


@dataclass(frozen=True)
class PurifiedRecipe(TunedRecipe):
    """Tuned on purified images: clean ones, and BIM examples against `start`."""

    epsilon_attack: float = 8 / 255
    epsilon_defend: float = 16 / 255
    count: int | None = None  # training images, all by default


@dataclass(frozen=True)
class GPURecipe(AugmentedRecipe):
    """A long run, for which a GPU computes in bfloat16. The defaults are He et al.'s, in effect."""

    epochs: int = 100
    batch_size: int = 512
    learning_rate: float = 0.3
    weight_decay: float = 0.005  # Keras's, which momentum does not multiply by 10
    optimizer: str = "sgd"
    averaging: float = 0.0


@dataclass(frozen=True)
class RenewedRecipe(PurifiedRecipe):
    """Tuned on clean and purified images, and on purified examples against each epoch's weights."""

    steps: int = 5  # of BIM, for half of the examples; the others are FGSM's


@dataclass(frozen=True)
class DenoiserRecipe:
    """A U-Net that is trained against attacks on a `guide` or, without one, against noise."""

    dataset: str
    guide: str | None
    settings: dict[str, Any]  # the method's own
    test_noise: float  # the deviation of the Gaussian noise that the card reports on
    count: int | None = None  # training images, all by default
    epochs: int = 1
    batch_size: int = 8
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    seed: int = 0
    optimizer: str = "soap"


@dataclass(frozen=True)
class ImitatorRecipe:
    """A network that learns the purifier's output on noisy images and on BIM examples."""

    dataset: str
    epsilon_attack: float
    epsilon_defend: float
    start: str = "resnet"  # the classifier that the examples are made against
    count: int | None = None  # training images, all by default
    epochs: int = 12
    batch_size: int = 32
    learning_rate: float = 2e-3
    seed: int = 0
    optimizer: str = "adam"


@dataclass(frozen=True)
class PixelCNNRecipe:
    dataset: str
    width: int
    epochs: int
    blocks: int = 8
    components: int = 8
    batch_size: int = 128
    learning_rate: float = 3e-3
    weight_decay: float = 0.02
    seed: int = 0
    optimizer: str = "adam"


@dataclass(frozen=True)
class StickerRecipe:
    """A sticker that makes a classifier answer `aim`, or hides that class from a detector."""

    network: str
    aim: str
    world: dict[str, Any]  # the settings of `stickers.World`
    epochs: int
    views: int  # in each epoch; the photos are repeated to make up the number
    size: int = 64
    batch_size: int = 2
    learning_rate: float = 0.1
    seed: int = 0


@dataclass(frozen=True)
class UniversalRecipe:
    """A tile that fools a classifier on most photos, when it is repeated over them."""

    network: str
    levels: int = 10  # the L-infinity budget
    size: int = 32  # the stride of VGG's last pooling, so that all copies act alike
    epochs: int = 1
    batch_size: int = 2
    seed: int = 0


Recipe = (
    ClassifierRecipe
    | DenoiserRecipe
    | DetectorRecipe
    | ImitatorRecipe
    | PixelCNNRecipe
    | StickerRecipe
    | UniversalRecipe
)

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
RECIPES["mnist/certified"] = IntervalRecipe(
    "mnist", settings={"epsilon": 0.34, "clean_weight": 0.0}, epochs=48, learning_rate=1e-2
)
# So few ReLUs that an exact solver settles a digit in about a second.
RECIPES["mnist/tiny"] = ClassifierRecipe(
    "mnist",
    "tiny",
    "Adversarial",
    {"epsilon": 0.1, "steps": 5, "ramp": 0.2},
    10,
    learning_rate=5e-3,
)


# In levels: the paper's main budget, and the purifier's, which was chosen on validation images.
EPSILON_ATTACK = {"fashion_mnist": 25, "cifar10": 8}
EPSILON_DEFEND = {"fashion_mnist": 48, "cifar10": 24}


def _bim_training(plain: AugmentedRecipe, *, steps: int, epochs: int) -> Recipe:
    epsilon = EPSILON_ATTACK[plain.dataset] / 255
    settings = {"epsilon": epsilon, "steps": steps, "random_start": False, "ramp": 0.1}
    return replace(plain, method="Adversarial", settings=settings, epochs=epochs)


def _fgsm(dataset: str) -> dict[str, Any]:
    return {"method": "RandomFGSM", "settings": {"sigma": EPSILON_ATTACK[dataset] / 255}}


def _budgets(dataset: str) -> dict[str, Any]:
    attack, defend = EPSILON_ATTACK[dataset], EPSILON_DEFEND[dataset]
    return {"epsilon_attack": attack / 255, "epsilon_defend": defend / 255}


_SMOOTHING: dict[str, Any] = {"method": "LabelSmoothing", "settings": {"smoothing": 0.1}}

# PixelDefend on Fashion-MNIST, and the classifiers that it is compared with
_plain = AugmentedRecipe("fashion_mnist", "narrow-resnet", batch_size=128, shift=1)
RECIPES |= {
    "fashion_mnist/pixelcnn": PixelCNNRecipe(
        "fashion_mnist", width=48, blocks=6, epochs=4, batch_size=16
    ),
    "fashion_mnist/resnet": _plain,
    "fashion_mnist/vgg": replace(_plain, architecture="narrow-vgg", epochs=8),
    "fashion_mnist/label-smoothing": replace(_plain, **_SMOOTHING, epochs=10),
    "fashion_mnist/adversarial-fgsm": replace(_plain, **_fgsm("fashion_mnist"), epochs=10),
    "fashion_mnist/adversarial-bim": _bim_training(_plain, steps=7, epochs=5),
    # Starting from the plain ResNet did no better on validation images.
    "fashion_mnist/purified": PurifiedRecipe(
        **vars(replace(_plain, **_fgsm("fashion_mnist"), epochs=4, learning_rate=2e-3)),
        **_budgets("fashion_mnist"),
        start="adversarial-fgsm",
        count=12000,
    ),
    "fashion_mnist/imitator": ImitatorRecipe(
        "fashion_mnist", **_budgets("fashion_mnist"), count=12000, epochs=3
    ),
}

# The same on CIFAR-10
_plain = AugmentedRecipe(
    "cifar10", "resnet", epochs=10, learning_rate=1e-2, shift=2, optimizer="soap"
)
_tuned = TunedRecipe(**vars(replace(_plain, learning_rate=3e-3)))
RECIPES |= {
    "cifar10/pixelcnn": PixelCNNRecipe(
        "cifar10", width=48, blocks=6, epochs=3, batch_size=8, learning_rate=6e-3, optimizer="soap"
    ),
    "cifar10/resnet": _plain,
    "cifar10/vgg": replace(_plain, architecture="vgg", epochs=5, learning_rate=6e-3),
    "cifar10/label-smoothing": replace(_tuned, **_SMOOTHING, epochs=1),
    "cifar10/adversarial-fgsm": replace(_tuned, **_fgsm("cifar10"), epochs=2),
    "cifar10/adversarial-bim": _bim_training(
        replace(_plain, architecture="narrow-resnet"), steps=4, epochs=4
    ),
    "cifar10/purified": PurifiedRecipe(
        **vars(replace(_tuned, **_fgsm("cifar10"), epochs=3, start="adversarial-fgsm")),
        **_budgets("cifar10"),
        count=10000,
    ),
    "cifar10/imitator": ImitatorRecipe(
        "cifar10", **_budgets("cifar10"), count=6000, epochs=2, learning_rate=4e-3, optimizer="soap"
    ),
}
RECIPES["cifar10/resnet32"] = AugmentedRecipe(
    "cifar10", "resnet32", epochs=18, batch_size=128, learning_rate=6e-3, shift=2, optimizer="soap"
)
# The control that tells depth from long training.
RECIPES["cifar10/resnet32-short"] = replace(RECIPES["cifar10/resnet32"], epochs=4)
RECIPES["cifar10/resnet32-purified"] = RenewedRecipe(
    "cifar10",
    "resnet32",
    epochs=3,
    batch_size=64,
    learning_rate=1.5e-3,
    shift=2,
    optimizer="soap",
    start="resnet32",
    count=9000,
    epsilon_defend=EPSILON_DEFEND["cifar10"] / 255,
)

# PixelDefend's successors
RECIPES["fashion_mnist/denoiser"] = DenoiserRecipe(
    "fashion_mnist", "resnet", {"epsilon": 25 / 255, "shift": 1}, test_noise=0.05, count=36000
)
RECIPES["cifar10/denoiser"] = DenoiserRecipe(
    "cifar10", "resnet32", {"epsilon": 8 / 255, "steps": 5}, test_noise=0.02, count=33000
)
RECIPES["cifar10/diffusion"] = DenoiserRecipe(
    "cifar10", None, {"sigma": 0.3}, test_noise=0.25, batch_size=16
)

RECIPES["cifar10/robust"] = GPURecipe(
    "cifar10",
    "smooth-resnet",
    "NoisyFGSM",
    {"epsilon": 8 / 255},
    epochs=18,
    batch_size=256,
    learning_rate=6e-3,
    weight_decay=0.3,
    shift=2,
    optimizer="muon",
    averaging=0.05,
)

RECIPES["imagenet/universal"] = UniversalRecipe("imagenet/vgg16")
RECIPES["imagenet/sticker-toaster"] = StickerRecipe(
    "imagenet/vgg16", "toaster", {"area": [0.04, 0.12]}, epochs=5, views=200
)
RECIPES["coco/sticker-dog"] = StickerRecipe(
    "coco/detr",
    "dog",
    {"area": [0.1, 0.2], "spread": 0.3, "camera": 0.15},
    epochs=28,
    views=100,
    learning_rate=0.08,
)

# No weights ship for these. Each has been run for a few steps only, so its settings are untuned.
UNTRAINED: dict[str, Recipe] = {
    "cifar10/resnet32-long": GPURecipe("cifar10", "resnet32"),
}
RECIPES |= UNTRAINED
