import keras
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from advbook.training.muon import Muon, orthogonalise


@given(rows=st.integers(2, 12), columns=st.integers(2, 12), seed=st.integers(0, 99))
def test_singular_vectors_stay_and_singular_values_come_near_one(rows, columns, seed):
    rng = np.random.default_rng(seed)
    left, values, right = np.linalg.svd(rng.normal(size=(rows, columns)), full_matrices=False)
    matrix = left * rng.uniform(0.5, 20, len(values)) @ right
    core = left.T @ np.array(orthogonalise(keras.ops.array(matrix, "float32"))) @ right.T
    np.testing.assert_allclose(core, np.diag(np.diag(core)), atol=1e-3)
    assert ((np.diag(core) > 0.6) & (np.diag(core) < 1.3)).all()


def test_a_kernels_step_goes_downhill_with_adams_size_whatever_the_gradients():
    gradient = np.random.default_rng(0).normal(size=(3, 3, 16, 32)).astype(np.float32)
    for scale in (1e-4, 1e4):
        kernel = keras.Variable(np.zeros_like(gradient))
        Muon(1.0).apply([scale * gradient], [kernel])
        assert 0.14 < kernel.numpy().std() < 0.24
        assert np.corrcoef(kernel.numpy().ravel(), gradient.ravel())[0, 1] < -0.9
