"""SOAP (Vyas et al., 2024): Adam, in a basis in which a kernel's gradients are uncorrelated.

Adam scales each weight on its own, which is slow when inputs move together, as neighbouring pixels
do. So each axis of a kernel is first turned to the eigenvectors of its gradients' covariance.
"""

from typing import Any

import keras
from keras import ops

MOMENTUM, MEMORY = 0.9, 0.99  # what running means keep of the gradient, and of its products
REFRESH = 20  # steps between eigendecompositions


def _turn(values: Any, bases: list[Any]) -> Any:
    """Multiply each axis by its matrix. Each product moves the first axis to the end."""
    shape = values.shape
    for basis in bases:
        values = ops.einsum("ia,ij->aj", ops.reshape(values, (basis.shape[0], -1)), basis)
    return ops.reshape(values, shape)


class SOAP(keras.optimizers.Optimizer):
    """Takes the settings that all Keras optimizers share. Vectors get plain Adam."""

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.means, self.squares = self.add_optimizer_variables(variables, ["mean", "square"])
        axes = [one.shape if len(one.shape) > 1 else () for one in variables]
        self.covariances = [[self.add_variable((n, n)) for n in shape] for shape in axes]
        self.bases = [[self.add_variable((n, n), "identity") for n in shape] for shape in axes]

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        index, step = self._get_variable_index(variable), ops.cast(self.iterations + 1, "float32")
        bases = [self._basis(gradient, index, axis) for axis in range(len(self.bases[index]))]
        mean = MOMENTUM * self.means[index] + (1 - MOMENTUM) * gradient
        square = MEMORY * self.squares[index] + (1 - MEMORY) * ops.square(_turn(gradient, bases))
        self.assign(self.means[index], mean)
        self.assign(self.squares[index], square)
        scale = (1 - MOMENTUM**step) * (ops.sqrt(square / (1 - MEMORY**step)) + 1e-8)
        # Right after a new basis, the squares are those of the old one, and may be far too small.
        change = ops.clip(_turn(mean, bases) / scale, -1.0, 1.0)
        self.assign_sub(variable, learning_rate * _turn(change, list(map(ops.transpose, bases))))

    def _basis(self, gradient: Any, index: int, axis: int) -> Any:
        """Add the gradient to an axis's covariance, and return that axis's current basis."""
        stored, known = self.bases[index][axis], self.covariances[index][axis]
        rows = ops.reshape(ops.moveaxis(gradient, axis, 0), (stored.shape[0], -1))
        covariance = MEMORY * known + (1 - MEMORY) * ops.einsum("ia,ja->ij", rows, rows)

        def eigenvectors() -> Any:
            unit = covariance / (ops.max(covariance) + 1e-30) + 1e-6 * ops.eye(stored.shape[0])
            return ops.eigh(unit)[1]

        basis = ops.cond(self.iterations % REFRESH == 0, eigenvectors, lambda: stored * 1)
        self.assign(known, covariance)
        self.assign(stored, basis)
        return basis
