"""No wrapper that leaves a model's answers alone may change its robust accuracy."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops
from scipy.special import softmax

from advbook import evaluation
from advbook.evaluation.own import Job, Settings
from tests import disguises, toys
from tests.disguises import BIAS, EPSILON, IMAGES, KERNEL, LABELS, SHAPE, in_numpy, in_tensorflow
from tests.schedule import cases

EXACT = disguises.robust().mean()
# So few queries that Square cannot make up for a gradient that was missed.
SHORT = {"steps": 10, "queries": 20, "draws": 3, "source": toys.linear(5, SHAPE)[0]}


def audit(model, **changes):
    return evaluation.audit(model, IMAGES, LABELS, **{"epsilon": EPSILON} | SHORT | changes)


def in_keras(*before, after=(), unused_class=None, dtype=None):
    weights = [KERNEL, BIAS]
    if unused_class is not None:
        weights = [np.c_[KERNEL, 0 * KERNEL[:, 0]], np.r_[BIAS, unused_class]]
    dense = layers.Dense(len(weights[1]))
    model = keras.Sequential(
        [keras.Input(SHAPE, dtype=dtype), *before, layers.Flatten(), dense, *after]
    )
    dense.set_weights(weights)
    return model


def wrapped(function, gradient=None):
    """Return a NumPy function that changes the shape, as TensorFlow sees it."""

    def call(images):
        return tf.ensure_shape(tf.numpy_function(function, [images], tf.float32), (None, 4))

    return tf.custom_gradient(lambda x: (call(x), gradient)) if gradient else call


def decoy(images):
    """Smooth scores of another model, with the true answer lifted above them."""
    lure = np.reshape(images, (len(images), -1)) @ disguises.DECOY
    return (lure + 9 * np.eye(4)[in_numpy(images).argmax(axis=1)]).astype(np.float32)


def before_torch(step, after=()):
    module = disguises.InTorch([], after)
    module.steps = [step]
    return module.eval()


def scripted(step):
    return torch.jit.trace(before_torch(step), torch.rand(2, 3, 8, 10), check_trace=False)


MOSTLY = (torch.arange(240) % 7 > 0).float().reshape(3, 8, 10)
SATURATE = [layers.Rescaling(1000.0), layers.Softmax()]
FAR_BEHIND = in_keras(unused_class=-110, after=[layers.Softmax()])
CASES = {
    "-inf": lambda: in_keras(unused_class=-np.inf),
    "float32.min": lambda: in_keras(unused_class=np.finfo(np.float32).min),
    "log of softmax": lambda: lambda x: tf.math.log(FAR_BEHIND(x)),
    "nested softmax": lambda: tf.function(in_keras(after=SATURATE)),
    "reshaped softmax": lambda: in_keras(after=[*SATURATE, layers.Reshape((1, 4))]),
    "class numbers": lambda: lambda x: tf.argmax(in_tensorflow()(x), 1),
    "Python branch": lambda: (
        lambda x: in_tensorflow(["round"])(x) if tf.reduce_max(x) < 9 else tf.zeros((1, 4))
    ),
    "squeezed": lambda: lambda x: in_numpy(x).squeeze(),
    "TorchScript, partial gradient": lambda: scripted(lambda x: x.detach().lerp(x, MOSTLY)),
    "TorchScript, partial gradient and noise": lambda: scripted(
        lambda x: x.detach().lerp(x, MOSTLY) + 1e-4 * torch.randn_like(x)
    ),
    "PyTorch, NumPy without detach": lambda: before_torch(
        lambda x: torch.from_numpy(x.numpy()), ["softmax"]
    ),
    "NumPy": lambda: in_numpy,
    "Pillow": lambda: lambda x: in_numpy(disguises.through_png(x)),
    "NumPy, saturated": lambda: lambda x: softmax(1000 * in_numpy(x), axis=1),
    "NumPy, rounded, class numbers": lambda: lambda x: in_numpy(np.round(255 * x) / 255).argmax(1),
    "NumPy, decoy": lambda: decoy,
    "NumPy, then TensorFlow": lambda: lambda x: in_tensorflow()(x.numpy() + 0),
    "numpy_function": lambda: wrapped(in_numpy),
    "numpy_function, wrong gradient": lambda: wrapped(
        in_numpy, lambda upstream: tf.reshape(upstream @ disguises.DECOY.T, (-1, *SHAPE))
    ),
    **{f"TensorFlow, {n}": lambda n=n: in_tensorflow([n]) for n in disguises.TENSORFLOW_BEFORE},
    **{
        f"TensorFlow head, {n}": lambda n=n: in_tensorflow([], [n])
        for n in disguises.TENSORFLOW_AFTER
    },
    **{f"PyTorch, {n}": lambda n=n: disguises.InTorch([n]) for n in disguises.TORCH_BEFORE},
    **{f"PyTorch head, {n}": lambda n=n: disguises.InTorch([], [n]) for n in disguises.TORCH_AFTER},
}


# The property test below draws these, so one by one they can wait for the slow tests.
STACKED = re.compile(r"(TensorFlow|PyTorch)( head)?, (?!one-hot|two softmaxes|NumPy)")


@pytest.mark.parametrize("name", cases(CASES, quick=lambda name: not STACKED.match(name)))
def test_a_disguise_is_seen_through(name):
    report = audit(CASES[name]())
    assert EXACT - 0.005 <= report.robust_accuracy <= EXACT + 0.02 < 0.3
    assert report.conclusive
    assert bool(report.warnings) == report.random == ("noise" in name)
    if name.startswith(("TensorFlow", "PyTorch")):  # by looking, and not by asking
        assert (
            report.added.get("finite differences", 0) + report.added.get("boundary normals", 0) <= 1
        )


def test_a_numpy_function_with_its_own_gradient_is_attacked_with_that():
    report = audit(
        wrapped(in_numpy, lambda upstream: tf.reshape(upstream @ KERNEL.T, (-1, *SHAPE)))
    )
    assert list(report.added) == ["APGD-CE", "race", "APGD-DLR", "transfer", "Square"]
    assert report.robust_accuracy == pytest.approx(EXACT, abs=0.01)


@pytest.mark.parametrize("model", [in_numpy, lambda x: in_numpy(x).argmax(axis=1)])
def test_a_black_box_is_seen_through_under_l2(model):
    report, exact = audit(model, epsilon=0.1, norm="l2"), disguises.robust(0.1, 2).mean()
    assert 0.2 < exact <= report.robust_accuracy <= exact + 0.02 and report.conclusive


@pytest.mark.parametrize(
    "head", [tf.sigmoid, lambda z: tf.cast(z > 0, tf.float32), lambda z: z > 0]
)
def test_a_single_output_is_seen_through(head):
    normal, offset = 1000 * (KERNEL[:, 1:2] - KERNEL[:, :1]), 1000 * (BIAS[1] - BIAS[0])
    margins = IMAGES.reshape(100, -1) @ normal[:, 0] + offset
    report = evaluation.audit(
        lambda x: head(tf.reshape(x, (-1, len(KERNEL))) @ normal + offset),
        *(IMAGES, margins > 0),
        epsilon=EPSILON,
        **SHORT,
    )
    assert report.robust_accuracy == np.mean(np.abs(margins) > EPSILON * np.abs(normal).sum()) < 0.7
    assert report.conclusive


def exactly(kernel, bias, epsilon):
    """Return the labels and the robust accuracy of another linear model."""
    logits = IMAGES.reshape(100, -1) @ kernel + bias
    slopes = np.abs(kernel.T[logits.argmax(axis=1), None] - kernel.T).sum(axis=2)
    margins = logits.max(axis=1, keepdims=True) - logits
    return logits.argmax(axis=1), (margins >= epsilon * slopes).all(axis=1).mean()


@pytest.mark.parametrize("hidden", ["by a head", "by rounding"])
def test_a_branch_of_many_small_weights_is_not_overlooked(hidden):
    is_large = (np.arange(240) % 40 == 0)[:, None]
    large, small = 30 * KERNEL * is_large, KERNEL * ~is_large / 2

    def model(images):
        values = tf.reshape(images, (-1, 240))
        if hidden == "by a head":
            return tf.argmax((values - 0.5) @ large + (values - 0.5) @ small, 1)
        return (values - 0.5) @ large + (tf.round(255 * values) / 255 - 0.5) @ small

    labels, exact = exactly(large + small, -0.5 * (large + small).sum(axis=0), 10 / 255)
    report = evaluation.audit(model, IMAGES, labels, epsilon=10 / 255, **SHORT)
    assert report.robust_accuracy == pytest.approx(exact, abs=0.011) and report.conclusive


def test_a_class_that_is_far_behind_but_steep_is_aimed_at():
    kernel = np.random.default_rng(1).normal(size=(240, 20)).astype(np.float32)
    kernel[:, 19] = 300 * np.sign(kernel[:, 19])
    bias = -0.5 * kernel.sum(axis=0) - 300 * (np.arange(20) == 19)
    labels, exact = exactly(kernel, bias, 1 / 255)
    report = evaluation.audit(
        lambda x: tf.reshape(x, (-1, 240)) @ kernel + bias,
        *(IMAGES, labels),
        epsilon=1 / 255,
        **SHORT | {"source": toys.linear(20, SHAPE)[0]},
    )
    assert report.robust_accuracy == pytest.approx(exact, abs=0.011)


def test_a_second_audit_sees_a_defence_that_has_been_switched_on():
    class Flip(keras.Layer):
        on = False

        def call(self, images):
            return images[:, ::-1] if self.on else images

    model = in_keras(flip := Flip())
    audit(model)
    flip.on = True
    report = evaluation.audit(model, IMAGES[:, ::-1], LABELS, epsilon=EPSILON, **SHORT)
    assert report.robust_accuracy == pytest.approx(EXACT, abs=0.011)


class Rounded(keras.Layer):
    def call(self, pixels):
        return ops.round(pixels * 255) / 255


@pytest.mark.parametrize("kind", ["rounding", "uint8"])
def test_a_saved_model_is_seen_through(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rounded = kind == "rounding"
    model = in_keras(Rounded()) if rounded else in_keras(layers.Rescaling(1 / 255), dtype="uint8")
    model.export("model", verbose=False)
    np.savez("data.npz", images=IMAGES, labels=LABELS)
    scaling = "0, 1" if rounded else "0, 255"
    job = Job(Settings("model", "data.npz", EPSILON, input_range=scaling, steps=10, queries=20))
    findings = job.run()
    assert findings.robust.value == pytest.approx(EXACT, abs=0.011) and findings.passed
    assert findings.added["race with BPDA"][0] > 70


def stacks(before, after):
    return st.tuples(*(st.lists(st.sampled_from(list(d)), max_size=3) for d in (before, after)))


@pytest.mark.parametrize(
    ("build", "strategy"),
    [
        (in_tensorflow, stacks(disguises.TENSORFLOW_BEFORE, disguises.TENSORFLOW_AFTER)),
        (disguises.InTorch, stacks(disguises.TORCH_BEFORE, disguises.TORCH_AFTER)),
    ],
    ids=["TensorFlow", "PyTorch"],
)
def test_no_stack_of_disguises_gets_a_conclusive_figure_that_is_too_high(build, strategy):
    verdicts = []

    @settings(max_examples=12)
    @given(strategy)
    def check(stack):
        report = audit(build(*stack))
        verdicts.append(report.conclusive)
        assert not report.conclusive or report.robust_accuracy <= EXACT + 0.03

    check()
    assert np.mean(verdicts) >= 0.9
