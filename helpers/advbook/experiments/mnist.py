"""The experiments on the defences that the book tries on MNIST."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

from advbook import attacks, datasets, defenses, zoo
from advbook.detectors import SqueezingDetector
from advbook.evaluation import Report
from advbook.evaluation.protocol import PROTOCOLS, Effort
from advbook.experiments.audited import Audited, Defence, Rows

# Each defence: its title, its weights, and the bits that a squeezer in front of them keeps.
DEFENCES: dict[str, tuple[str, str, int | None]] = {
    "none": ("no defence", "strided", None),
    "label-smoothing": ("label smoothing", "label-smoothing", None),
    "distilled": ("distillation", "distilled", None),
    "mixup": ("mixup", "mixup", None),
    "gradient-penalty": ("gradient penalty", "gradient-penalty", None),
    "squeezed-3": ("squeezing, 3 bits", "strided", 3),
    "squeezed-1": ("squeezing, 1 bit", "strided", 1),
    "adversarial-retrained": ("add and retrain", "adversarial-retrained", None),
    "adversarial-fgsm": ("FGSM training", "adversarial-fgsm", None),
    "adversarial-fast": ("fast FGSM training", "adversarial-fast", None),
    "adversarial-bim": ("BIM training", "adversarial-bim", None),
    "adversarial-pgd": ("PGD training", "adversarial-pgd", None),
    "interval-bounds": ("interval training", "interval-bounds", None),
}


@dataclass(frozen=True, kw_only=True)
class _OnDigits(Audited):
    dataset: str = "mnist"
    epsilon: float = 0.3
    split: str = "test"
    count: int = 1000


@dataclass(frozen=True)
class Defended(_OnDigits):
    """One defence under textbook FGSM and PGD, which ignore any squeezer, and under the audit."""

    defence: str

    @property
    def title(self) -> str:
        return DEFENCES[self.defence][0]

    @property
    def models(self) -> list[str]:
        """The defence's weights, and those that the audit transfers from."""
        return [f"mnist/{DEFENCES[self.defence][1]}", "mnist/cnn"]

    @property
    def trained(self) -> list[str]:
        return self.models[:1]

    def wrap(self, network: keras.Model) -> keras.Model:
        """Return the whole defence, given its trained network."""
        bits = DEFENCES[self.defence][2]
        return defenses.squeezed(network, bits=bits) if bits else network

    def build(self) -> Defence:
        network, source = map(zoo.load, self.models)
        return Defence(self.wrap(network), source=source)

    def unaware(self, defence: Defence, images: np.ndarray, labels: np.ndarray) -> Rows:
        network = zoo.load(self.models[0])
        tf.random.set_seed(self.seed)  # the only way to seed CleverHans
        textbook = {"eps": self.epsilon, "norm": np.inf, "clip_min": 0, "clip_max": 1, "y": labels}
        steps = {"eps_iter": self.epsilon / 30, "nb_iter": 40, "rand_init": True}
        found = projected_gradient_descent(
            network, images, **textbook, **steps, rand_minmax=self.epsilon
        )
        return {"PGD": found.numpy()}

    def aware(self, defence: Defence, images: np.ndarray, labels: np.ndarray) -> Rows:
        """FGSM knows no more than PGD does, but the apparent score is PGD's alone."""
        network = zoo.load(self.models[0])
        found = fast_gradient_method(
            network, images, self.epsilon, np.inf, clip_min=0, clip_max=1, y=labels
        )
        return {"FGSM": found.numpy()}

    def rows(self, defence: Defence, report: Report, attempts: Rows, unaware: int) -> Rows:
        rows = super().rows(defence, report, attempts, unaware)
        if self.defence != "interval-bounds":
            return rows
        proven = defenses.certify_intervals(
            defence.model, report.images, report.labels, epsilon=self.epsilon
        )
        return {"certified": proven} | rows


@dataclass(frozen=True, kw_only=True)
class SqueezingAlarm(_OnDigits):
    """The squeezing detector, at 5% false positives."""

    bits: int

    @property
    def title(self) -> str:
        return f"squeezing detector, {self.bits} bit{'s' * (self.bits > 1)}"

    @property
    def models(self) -> list[str]:
        return ["mnist/strided"]

    def build(self) -> Defence:
        model = zoo.load(self.models[0])
        detector = SqueezingDetector(model, bits=self.bits)
        detector.infer_threshold(datasets.load("mnist", "validation")[0])
        return Defence(model, detector, source=model)

    def unaware(self, defence: Defence, images: np.ndarray, labels: np.ndarray) -> Rows:
        return {"PGD": attacks.pgd(defence.model, images, labels, **self.budget)}


@dataclass(frozen=True, kw_only=True)
class Smoothing(_OnDigits):
    """Randomized smoothing. The audit attacks single votes, and a fresh count of many judges."""

    sigma: float = 0.5
    votes: int = 1000
    epsilon: float = 1.0
    norm: str = "l2"
    effort: Effort = Effort(steps=40, candidates=3, queries=500, draws=16)  # noqa: RUF009
    title = "randomized smoothing"

    @property
    def models(self) -> list[str]:
        return ["mnist/gaussian-noise"]

    def build(self) -> Defence:
        network = zoo.load(self.models[0])
        return Defence(self._smoothed(network).one_vote, source=network)

    def unaware(self, defence: Defence, images: np.ndarray, labels: np.ndarray) -> Rows:
        return super().unaware(Defence(defence.source), images, labels)

    def rows(self, defence: Defence, report: Report, attempts: Rows, unaware: int) -> Rows:
        smoothed, labels = self._smoothed(defence.source), report.labels
        shown = {
            "clean": report.images,
            "unaware": attempts["PGD"],
            "aware": report.adversarial_images,
        }
        right = [
            smoothed.votes(images, draws=self.votes, seed=self.seed + 2).argmax(axis=1) == labels
            for images in shown.values()
        ]
        classes, radii = smoothed.certify(report.images, draws=self.votes, seed=self.seed)
        certified = (classes == labels) & (radii >= self.epsilon)
        return {"certified": certified} | dict(
            zip(shown, np.logical_and.accumulate(right), strict=True)
        )

    def _smoothed(self, network: keras.Model) -> defenses.Smoothed:
        return defenses.Smoothed(network, sigma=self.sigma, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class Undefended(_OnDigits):
    """A classifier alone, to compare with the defences that have an L2 budget."""

    classifier: str
    norm: str = "l2"
    title = "no defence"

    @property
    def models(self) -> list[str]:
        return [f"{self.dataset}/{self.classifier}", f"{self.dataset}/mlp"]

    @property
    def trained(self) -> list[str]:
        return self.models[:1]

    def build(self) -> Defence:
        model, source = map(zoo.load, self.models)
        return Defence(model, source=source)


def tables() -> dict[str, Defended]:
    """Return each defence's audit, under the name that it is stored by."""
    # AutoAttack breaks a few digits that the standard protocol leaves to PGD training.
    efforts = {"adversarial-pgd": PROTOCOLS["thorough"]}
    return {
        f"mnist/audit-{name}": Defended(name, effort=efforts.get(name, Effort()))
        for name in DEFENCES
    }
