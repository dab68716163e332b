"""The experiment behind the book's table of MNIST defences."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

from advbook import attacks, datasets, defenses, zoo
from advbook.evaluation._audit import audit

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


@dataclass(frozen=True)
class Defended:
    """One defence under textbook FGSM and PGD, which ignore any squeezer, and under the audit."""

    defence: str
    split: str = "sample"
    count: int = 300
    epsilon: float = 0.3
    steps: int = 100
    queries: int = 5000
    seed: int = 0

    @property
    def models(self) -> list[str]:
        """The defence's weights, and those that the audit transfers from."""
        return [f"mnist/{DEFENCES[self.defence][1]}", "mnist/cnn"]

    def wrap(self, network: keras.Model) -> keras.Model:
        """Return the whole defence, given its trained network."""
        bits = DEFENCES[self.defence][2]
        return defenses.squeezed(network, bits=bits) if bits else network

    def run(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` images are still right, under each attack."""
        network, source = map(zoo.load, self.models)
        model = self.wrap(network)
        images, labels = datasets.load("mnist", self.split, count or self.count)
        tf.random.set_seed(self.seed)  # the only way to seed CleverHans
        textbook = {"eps": self.epsilon, "norm": np.inf, "clip_min": 0, "clip_max": 1, "y": labels}
        steps = {"eps_iter": self.epsilon / 30, "nb_iter": 40, "rand_init": True}
        found = {
            "FGSM": fast_gradient_method(network, images, **textbook),
            "PGD": projected_gradient_descent(
                network, images, **textbook, **steps, rand_minmax=self.epsilon
            ),
        }
        effort: dict[str, Any] = {"steps": self.steps, "queries": self.queries, "seed": self.seed}
        report = audit(model, images, labels, epsilon=self.epsilon, source=source, **effort)
        rows = {name: ~attacks.succeeded(model, x, labels) for name, x in found.items()}
        if self.defence == "interval-bounds":
            rows["certified"] = defenses.certify_intervals(
                model, images, labels, epsilon=self.epsilon
            )
        return report.standing | {"audit": report.standing["Square"]} | rows
