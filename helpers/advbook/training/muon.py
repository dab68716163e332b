"""Muon (Jordan et al., 2024): momentum, with each kernel's step made orthogonal.

Keras has it for dense layers only. Here a convolution's kernel counts as a matrix with one column
for each filter. Steps are scaled to the size of Adam's (Liu et al., 2025), so one rate serves both.
"""

from typing import Any

import keras
from keras import ops

MOMENTUM, MEMORY = 0.9, 0.99  # what running means keep of the gradient, and of its square
_QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds of it take singular values to about 1
_NARROWEST = 16


def orthogonalise(matrix: Any) -> Any:
    """Return a matrix with the same singular vectors, and singular values from 0.6 to 1.3."""
    if matrix.shape[0] > matrix.shape[1]:
        return ops.transpose(orthogonalise(ops.transpose(matrix)))
    a, b, c = _QUINTIC
    matrix = matrix / (ops.norm(matrix) + 1e-12)
    for _ in range(5):
        gram = ops.matmul(matrix, ops.transpose(matrix))
        matrix = a * matrix + ops.matmul(b * gram + c * ops.matmul(gram, gram), matrix)
    return matrix


class Muon(keras.optimizers.Optimizer):
    """Takes the settings that all Keras optimizers share. Vectors and narrow kernels get Adam."""

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.means = self.add_optimizer_variables(variables, "mean")
        self.squares = [
            None if _is_wide(one) else self.add_variable_from_reference(one) for one in variables
        ]

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        index, step = self._get_variable_index(variable), ops.cast(self.iterations + 1, "float32")
        mean = MOMENTUM * self.means[index] + (1 - MOMENTUM) * gradient
        self.assign(self.means[index], mean)
        if _is_wide(variable):
            ahead = MOMENTUM * mean + (1 - MOMENTUM) * gradient  # Nesterov's
            matrix = orthogonalise(ops.reshape(ahead, (-1, variable.shape[-1])))
            change = 0.2 * max(matrix.shape) ** 0.5 * ops.reshape(matrix, variable.shape)
        else:
            square = MEMORY * self.squares[index] + (1 - MEMORY) * ops.square(gradient)
            self.assign(self.squares[index], square)
            change = mean / (1 - MOMENTUM**step) / (ops.sqrt(square / (1 - MEMORY**step)) + 1e-8)
        self.assign_sub(variable, learning_rate * change)


def _is_wide(variable: keras.Variable) -> bool:
    return len(variable.shape) > 1 and min(variable.shape[-2:]) >= _NARROWEST
