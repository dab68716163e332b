"""What a GPU does differently, as far as a CPU can show it."""

import dataclasses
import os
import subprocess
import sys
from functools import partial, partialmethod

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from advbook import defenses, evaluation, models, training
from advbook.precision import without_tf32
from advbook.training import fitting

SHAPE = (4, 4, 1)
IMAGES = np.random.default_rng(0).random((4, *SHAPE), np.float32)
LABELS = np.arange(4) % 2
ARGUMENTS = {"epsilon": 0.1, "sigma": 0.1, "steps": 2, "objective": training.CrossEntropy()}
OBJECTIVES = [one for one in vars(training).values() if dataclasses.is_dataclass(one)]
tf32_is_on = tf.config.experimental.tensor_float_32_execution_enabled


def classifier(*layers):
    return keras.Sequential(
        [keras.Input(SHAPE), *layers, keras.layers.Flatten(), keras.layers.Dense(2)]
    )


@pytest.fixture
def learns_with_xla(monkeypatch):
    """Keras turns XLA on by itself only if there is a GPU, and warns if it turns it off again."""
    forced = partialmethod(keras.Model.compile, jit_compile=True)
    monkeypatch.setattr(fitting._Trainer, "compile", forced)

    def check(train, model, *arguments, **settings):
        before = np.array(model.trainable_weights[0])
        train(model, *arguments, epochs=2, **settings)
        return np.abs(model.trainable_weights[0] - before).max() > 0

    return check


@pytest.mark.filterwarnings("error:.*jit_compile")
class TestWithXLA:
    @pytest.mark.parametrize("kind", OBJECTIVES)
    def test_an_objective(self, kind, learns_with_xla):
        names = {field.name for field in dataclasses.fields(kind)}
        objective = kind(**{name: ARGUMENTS[name] for name in names & ARGUMENTS.keys()})
        train = partial(training.train_classifier, objective=objective)
        assert learns_with_xla(train, classifier(), IMAGES, LABELS)

    @pytest.mark.parametrize("optimizer", fitting.OPTIMIZERS)
    def test_an_optimizer(self, optimizer, learns_with_xla):
        model = classifier(keras.layers.Flatten(), keras.layers.Dense(16))  # wide enough for Muon
        settings = {"optimizer": optimizer, "weight_decay": 0.1, "clip": 1.0}
        assert learns_with_xla(training.train_classifier, model, IMAGES, LABELS, **settings)

    def test_the_denoisers(self, learns_with_xla):
        denoiser = keras.Sequential([keras.Input(SHAPE), keras.layers.Conv2D(1, 1)])
        assert learns_with_xla(training.train_gaussian_denoiser, denoiser, IMAGES, sigma=0.1)
        guided = partial(training.train_guided_denoiser, epsilon=0.1)
        assert learns_with_xla(guided, denoiser, classifier(), IMAGES)

    def test_a_pixelcnn(self, learns_with_xla):
        pixelcnn = models.PixelCNN(SHAPE, width=4, blocks=1, components=1)
        assert learns_with_xla(training.train_pixelcnn, pixelcnn, IMAGES)


@pytest.mark.parametrize(("given", "expected"), [(None, "true"), ("false", "false")])
def test_memory_grows_unless_the_user_objects_and_tensorflow_is_not_imported(given, expected):
    name = "TF_FORCE_GPU_ALLOW_GROWTH"
    environment = {key: value for key, value in (os.environ | {name: given}).items() if value}
    code = f"import os, sys, advbook; print(os.environ['{name}'], 'tensorflow' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == [expected, "False"]


@pytest.mark.parametrize(
    "work",
    [
        partial(defenses.certify_intervals, images=IMAGES, labels=LABELS, epsilon=0.1),
        lambda model: defenses.Smoothed(model, sigma=0.1).certify(IMAGES, draws=2),
    ],
)
def test_tf32_is_off_while_certifying(work, monkeypatch):
    model, seen, call = classifier(), set(), keras.layers.Flatten.call
    monkeypatch.setattr(
        keras.layers.Flatten, "call", lambda self, x: seen.add(tf32_is_on()) or call(self, x)
    )
    work(model)
    assert seen == {False}
    assert tf32_is_on()


def test_tf32_is_off_for_the_audits_checks_and_its_judge():
    seen = set()

    class Detector:
        threshold = 1.0

        def score(self, images):
            seen.add(tf32_is_on())
            return np.zeros(len(images))

    evaluation.audit(classifier(), IMAGES, LABELS, epsilon=0, detector=Detector())
    assert seen == {False}


def test_tf32_is_off_in_pytorch_too_and_comes_back_after_an_error():
    with pytest.raises(ZeroDivisionError), without_tf32():
        assert not torch.backends.cudnn.allow_tf32
        raise ZeroDivisionError
    assert torch.backends.cudnn.allow_tf32
    assert tf32_is_on()
