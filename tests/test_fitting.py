import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest

from advbook import models, training
from advbook.detectors import AdversarialVAE
from advbook.training import fitting
from tests import toys

SHAPE = (9, 6, 3)
IMAGES = toys.grey_images(96, SHAPE)
LABELS = np.arange(96) % 2
IMAGES[LABELS == 1, :4] += 0.3


def classifier_run(**settings):
    model = models.cnn(SHAPE, 2)
    history = training.train_classifier(model, IMAGES, LABELS, epochs=3, batch_size=32, **settings)
    return model.get_weights(), history.losses


def detector_run(**settings):
    detector = AdversarialVAE(toys.linear(shape=SHAPE)[0], latent_dim=4, width=0.1)
    history = detector.fit(IMAGES, epochs=3, batch_size=32, **settings)
    return detector.vae.get_weights(), history.losses


@pytest.fixture
def epochs(monkeypatch):
    """Record the epochs that start, and interrupt the first run halfway through its second."""
    started, batches = [], fitting.batches

    def watched(count, batch_size, description):
        started.append(description)
        for index, batch in enumerate(batches(count, batch_size, description)):
            if len(started) == 2 and index == 2:
                raise KeyboardInterrupt
            yield batch

    monkeypatch.setattr(fitting, "batches", watched)
    return started


@pytest.mark.parametrize(
    "run",
    [
        classifier_run,
        partial(classifier_run, optimizer="soap"),
        partial(classifier_run, optimizer="muon", averaging=0.5),
        detector_run,
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(run, epochs, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(checkpoints=tmp_path)
    weights, losses = run(checkpoints=tmp_path)
    assert epochs[2:4] == ["Epoch 2/3", "Epoch 3/3"]
    assert not list(tmp_path.iterdir())
    unbroken_weights, unbroken_losses = run()
    assert losses == pytest.approx(unbroken_losses, rel=1e-5)
    for resumed, unbroken in zip(weights, unbroken_weights, strict=True):
        np.testing.assert_allclose(resumed, unbroken, atol=1e-6)


def test_fit_resumes_on_the_detector_that_was_stopped_and_a_tilde_is_home(
    epochs, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    classifier = toys.linear(shape=SHAPE)[0]
    detector = AdversarialVAE(classifier, latent_dim=4, width=0.1)
    fit = partial(detector.fit, IMAGES, epochs=2, batch_size=32, checkpoints="~/checkpoints")
    with pytest.raises(KeyboardInterrupt, match="resumes"):
        fit()
    assert len(fit().losses) == 2
    assert epochs[2:] == ["Epoch 2/2"]

    detector.save("~/detector")
    assert AdversarialVAE.load("~/detector", classifier).latent_dim == 4
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize(
    "train",
    [
        partial(training.train_for_intervals, epsilon=0.1),
        training.distil,
        partial(training.retrain_with_examples, epsilon=0.1),
    ],
)
def test_a_recipe_that_is_stopped_leaves_the_starting_weights(train, monkeypatch, tmp_path):
    def stop(model, *arguments, **settings):
        model.set_weights([weights + 1 for weights in model.get_weights()])
        raise KeyboardInterrupt

    monkeypatch.setattr(training.classifiers, "train_classifier", stop)
    model = models.mlp(SHAPE, 2, hidden=(4,))
    start = model.get_weights()
    with pytest.raises(KeyboardInterrupt):
        train(model=model, images=IMAGES, labels=LABELS, checkpoints=tmp_path)
    np.testing.assert_equal(model.get_weights(), start)


def test_a_run_with_other_settings_starts_afresh(epochs, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        detector_run(checkpoints=tmp_path)
    detector_run(checkpoints=tmp_path, beta=0.5)
    assert epochs[2] == "Epoch 1/3"
    assert len(list(tmp_path.iterdir())) == 1  # the first run can still resume


def test_a_classifier_learns_a_readers_own_image_size():
    model = models.cnn(SHAPE, 2)
    training.train_classifier(model, IMAGES[:64], LABELS[:64], epochs=15, batch_size=16)
    np.testing.assert_array_equal(models.predict(model, IMAGES[64:]), LABELS[64:])


def test_averaging_returns_the_moving_average_and_measures_its_statistics():
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1), keras.layers.BatchNormalization(momentum=0.5)]
    )
    inputs, path = np.linspace(0, 1, 200, dtype=np.float32)[:, None].repeat(60, axis=0), []
    dense = model.layers[0]
    fitting.fit(
        model,
        lambda batch, *_: 0 * model(batch, training=True)[:, 0] + dense(batch)[:, 0],
        inputs,
        inputs,
        epochs=8,
        batch_size=len(inputs),
        learning_rate=0.5,
        averaging=0.5,
        seed=0,
        checkpoints=None,
        check=lambda: path.append(float(dense.bias[0])),
    )
    average = pd.Series(path).ewm(alpha=1 / 4, adjust=False).mean().iloc[-1]
    assert float(dense.bias[0]) == pytest.approx(average, abs=1e-5) and average > path[-1] + 0.2
    assert abs(np.mean(model(inputs))) < 0.02


def test_renewed_images_are_the_ones_that_are_learned():
    model = models.mlp(SHAPE, 2, hidden=())
    training.train_classifier(
        model, 0 * IMAGES, LABELS, epochs=30, learning_rate=0.05, renew=lambda epoch: IMAGES
    )
    np.testing.assert_array_equal(models.predict(model, IMAGES), LABELS)


def test_a_run_that_diverges_stops():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        classifier_run(learning_rate=1e30)


def test_training_needs_no_tensorflow_of_its_own():
    """What trains may not import the attacks, which would tie it to one Keras backend."""
    code = "import sys, advbook.zoo; sys.exit('advbook.attacks' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
