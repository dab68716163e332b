"""Transfer: make examples on one model that are meant to fool another."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from advbook import models
from advbook.attacks._pgd import momentum
from advbook.attacks.network import as_network
from advbook.inputs import as_images

_SHIFTS = ((0, 0), (0, 1), (1, 0), (-1, -1))


class _Shifted(keras.Model):
    """A Keras model, so that the attack on it is compiled once."""

    def __init__(self, view: models.Classifier) -> None:
        super().__init__(name="shifted")
        self.view, self.built = view, True

    def call(self, batch: Any) -> Any:
        return sum(self.view(ops.roll(batch, shift, (1, 2))) for shift in _SHIFTS) / len(_SHIFTS)


def transfer(
    source: models.Classifier,
    images: ArrayLike,
    labels: ArrayLike | None,
    *,
    epsilon: float,
    norm: str = "linf",
    steps: int = 20,
    targeted: bool = False,
    batch_size: int | None = None,
) -> np.ndarray:
    """Make examples on a `source` model that are meant to fool other models.

    This is `momentum` on the mean logits of four one-pixel shifts of the image, so that an example
    does not lean on how the source's pooling grid happens to lie.
    """
    pixels = as_images(images)
    network = as_network(source, pixels.shape[1:])
    if "shifted" not in network.compiled:
        network.compiled["shifted"] = _Shifted(network)
    shifted = network.compiled["shifted"]
    if labels is None and not targeted:
        labels = models.predict(source, pixels, batch_size=batch_size)
    settings: dict[str, Any] = {"steps": steps, "targeted": targeted, "batch_size": batch_size}
    return momentum(shifted, pixels, labels, epsilon=epsilon, norm=norm, **settings)
