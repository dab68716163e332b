"""One model in five forms. Every attack must do to each what it does to the Keras model."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from advbook import attacks, models
from tests import toys
from tests.attacks.test_convention import ATTACKS, IMAGES, LABELS, MODEL, run

WEIGHTS, BIASES = MODEL.get_weights()


def in_torch(*after):
    linear = torch.nn.Linear(*WEIGHTS.shape)
    kernel = WEIGHTS.reshape(*toys.SHAPE, -1).transpose(3, 2, 0, 1).reshape(4, -1)
    linear.load_state_dict({"weight": torch.tensor(kernel), "bias": torch.tensor(BIASES)})
    return torch.nn.Sequential(torch.nn.Flatten(), linear, *after)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    MODEL.export(folder := str(tmp_path_factory.mktemp("exported")), verbose=False)
    return {
        "function": lambda x: tf.reshape(x, (-1, len(WEIGHTS))) @ WEIGHTS + BIASES,
        "SavedModel": tf.saved_model.load(folder),
        "PyTorch": in_torch(),
        "NumPy": lambda x: x.reshape(len(x), -1) @ WEIGHTS + BIASES,
    }


@pytest.mark.parametrize("name", [*ATTACKS, "transfer"])
def test_an_attack_does_the_same_in_every_framework(name, forms):
    def attack(model):
        if name == "transfer":
            return attacks.transfer(model, IMAGES, LABELS, epsilon=0.3, steps=3)
        return run(name, model)

    expected = attack(MODEL)
    assert (expected != IMAGES).any(axis=(1, 2, 3)).all()
    for form, model in forms.items():
        found = attack(model)
        # A search magnifies rounding, so compare what it reached and how far it went.
        np.testing.assert_array_equal(
            models.predict(model, found), models.predict(MODEL, expected), form
        )
        sizes = [attacks.distance(x, IMAGES, norm="l2") for x in (found, expected)]
        np.testing.assert_allclose(*sizes, rtol=0.1, err_msg=form)


def test_every_framework_gives_the_same_logits_and_gradient(forms):
    expected = attacks.fgsm(MODEL, IMAGES, LABELS, epsilon=0.5, norm="l2")
    for form, model in forms.items():
        np.testing.assert_allclose(models.logits(model, IMAGES), MODEL(IMAGES), atol=1e-5)
        found = attacks.fgsm(model, IMAGES, LABELS, epsilon=0.5, norm="l2")
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=form)


def test_a_module_runs_in_inference_mode_and_is_left_as_it_was():
    module = in_torch(torch.nn.BatchNorm1d(4, eps=0.0001), torch.nn.Dropout(0.9))
    found = attacks.fgsm(module, IMAGES, LABELS, epsilon=0.1)
    np.testing.assert_array_equal(found, attacks.fgsm(MODEL, IMAGES, LABELS, epsilon=0.1))
    assert all(part.training for part in module.modules())
    assert not module[2].running_mean.any() and module[1].weight.grad is None


def test_a_saturated_softmax_in_pytorch_is_attacked_by_its_logits():
    module = in_torch(torch.nn.Softmax(dim=1))
    module[1].load_state_dict({k: 1e4 * v for k, v in module[1].state_dict().items()})
    assert attacks.succeeded(MODEL, attacks.fgsm(module, IMAGES, LABELS, epsilon=0.3), LABELS).all()


def test_bpda_and_averaging_take_a_module():
    network = in_torch()

    class Coarse(torch.nn.Module):
        def forward(self, x):
            return network((16 * (x + 0.01 * torch.randn_like(x))).round() / 16)

    bridged = attacks.BPDA(Coarse(), toys.SHAPE)
    found = attacks.pgd(
        attacks.Averaged(bridged, toys.SHAPE, draws=2), IMAGES, LABELS, epsilon=0.3, steps=3
    )
    assert bridged.bridged == "round" and attacks.succeeded(MODEL, found, LABELS).all()


@pytest.mark.parametrize("attack", [attacks.fgsm, attacks.deepfool, attacks.square])
@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_is_two_classes(attack, activation):
    two, weights, biases = toys.linear(classes=2)
    one = keras.Sequential(
        [keras.Input(toys.SHAPE), keras.layers.Flatten(), keras.layers.Dense(1, activation)]
    )
    one.set_weights([np.diff(weights), np.diff(biases)])
    labels = models.predict(two, IMAGES)
    np.testing.assert_array_equal(models.predict(one, IMAGES), labels)
    assert set(labels) == {0, 1}
    assert attacks.succeeded(
        two, attack(one, IMAGES, labels, epsilon=0.2, norm="linf"), labels
    ).all()


def test_a_large_image_is_differentiated_cell_by_cell():
    shown, weights = [], np.kron(np.random.default_rng(0).normal(size=(40, 40)), np.ones((2, 2)))

    def model(images):
        shown.append(len(images))
        return np.einsum("nhw,hw->n", images[..., 0], weights)[:, None] * [0, 1]

    found = attacks.fgsm(model, np.full((1, 80, 80, 1), 0.5), [0], epsilon=0.1)
    np.testing.assert_allclose(found[0, ..., 0], 0.5 + 0.1 * np.sign(weights), atol=1e-6)
    assert sum(shown) < 1700


def test_the_package_imports_no_pytorch_of_its_own():
    code = (
        "import sys, advbook.experiments.tables, advbook.reports; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
