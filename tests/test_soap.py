import keras
import numpy as np
import pytest
from keras import ops

from advbook.training import fitting
from advbook.training.soap import SOAP


def descend(optimizer, gradients):
    variable = keras.Variable(np.zeros(gradients.shape[1:], np.float32))
    for gradient in gradients:
        optimizer.apply([ops.convert_to_tensor(gradient, "float32")], [variable])
    return variable.numpy()


def test_a_vector_takes_adams_steps():
    gradients = np.random.default_rng(0).normal(size=(10, 5))
    adam = keras.optimizers.Adam(0.1, beta_2=0.99)
    np.testing.assert_allclose(descend(SOAP(0.1), gradients), descend(adam, gradients), atol=1e-3)


def test_rotating_every_axis_of_the_gradients_rotates_the_steps():
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(25, 3, 4, 5))
    turns = [np.linalg.qr(rng.normal(size=(n, n)))[0] for n in (3, 4, 5)]

    def rotate(values):
        return np.einsum("...abc,ai,bj,ck->...ijk", values, *turns)

    expected = rotate(descend(SOAP(0.1), gradients))
    assert np.abs(expected).max() > 0.5
    np.testing.assert_allclose(descend(SOAP(0.1), rotate(gradients)), expected, atol=0.01)


def test_it_finds_the_least_squares_answer_for_correlated_inputs_where_adam_lags():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(256, 1)) + 0.03 * rng.normal(size=(256, 8))).astype(np.float32)
    answer = rng.normal(size=(8, 2)).astype(np.float32)

    def error(optimizer):
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(2, None, False, "zeros")])
        fitting.fit(
            model,
            lambda batch, targets, _: ops.sum(ops.square(model(batch) - targets), axis=1),
            inputs,
            inputs @ answer,
            epochs=40,
            batch_size=32,
            learning_rate=0.1,
            seed=0,
            checkpoints=None,
            optimizer=optimizer,
        )
        return np.abs(model.get_weights()[0] - answer).max()

    assert error("soap") < 0.02 and error("adam") > 0.2
    with pytest.raises(ValueError, match="Choose from adam, muon, sgd, soap"):
        error("lion")
