"""A model with no gradient of its own, beside a conversion of it that has one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from advbook.victims.adapter import Adapter, Function
from advbook.victims.bridge import Backward, BridgedAdapter
from advbook.victims.walk import Plan, Record


class ConvertedAdapter(BridgedAdapter):
    """The original gives every answer. The conversion gives gradients, and the look inside."""

    def __init__(self, original: Adapter, conversion: BridgedAdapter) -> None:
        self.original, self.conversion = original, conversion

    def answer(self, images: np.ndarray) -> Any:
        return self.original.answer(images)

    def forward(self, images: np.ndarray) -> tuple[np.ndarray, Backward]:
        return self.conversion.forward(images)

    def recorder(self, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], Record]:
        return self.conversion.recorder(image_shape)

    def relaxed(self, image_shape: tuple[int, ...], plan: Plan) -> Function:
        return self.conversion.relaxed(image_shape, plan)
