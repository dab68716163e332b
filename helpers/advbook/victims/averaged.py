"""A random victim, asked several times."""

from collections.abc import Callable
from typing import Any

import numpy as np

from advbook.victims.victim import Loss, Victim


class MeanVictim(Victim):
    """Gives the mean of each result over `draws` runs, one at a time so that memory does not grow.

    As in AutoAttack, the gradient is that of the mean loss, and not of the mean logits' loss.
    """

    def __init__(self, victim: Victim, draws: int) -> None:
        vars(self).update(vars(victim.unsaturated))
        self.one_draw, self.draws = victim.unsaturated, draws
        self.unsaturated = self

    def logits(self, images: np.ndarray) -> np.ndarray:
        return self._mean(lambda: (self.one_draw.logits(images),))[0]

    def value_and_gradient(self, loss: Loss, images: np.ndarray, *labels: np.ndarray) -> Any:
        return self._mean(lambda: self.one_draw.value_and_gradient(loss, images, *labels))

    def jacobian(self, images: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._mean(lambda: (self.one_draw.jacobian(images, weights),))[0]

    def _mean(self, run: Callable[[], tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        totals = run()
        for _ in range(self.draws - 1):
            totals = tuple(total + part for total, part in zip(totals, run(), strict=True))
        return tuple(total / self.draws for total in totals)
