"""A linear classifier whose robust accuracy is known, and wrappers that change none of its answers.

Images and budget are whole levels, so that rounding to 8 bits changes no best example either.
"""

import io

import numpy as np
import tensorflow as tf
import torch
from PIL import Image

SHAPE, CLASSES, COUNT, EPSILON = (8, 10, 3), 4, 100, 3 / 255
_rng = np.random.default_rng(0)
KERNEL = _rng.normal(size=(np.prod(SHAPE), CLASSES)).astype(np.float32)
BIAS = -0.5 * KERNEL.sum(axis=0) + np.float32([0.3, -0.3, 0, 0.1])
IMAGES = _rng.integers(40, 216, (COUNT, *SHAPE)).astype(np.float32) / 255
_LOGITS = IMAGES.reshape(COUNT, -1) @ KERNEL + BIAS
LABELS = _LOGITS.argmax(axis=1)
HALF = (_rng.random(SHAPE) < 0.5).astype(np.float32)
DECOY = _rng.normal(size=KERNEL.shape).astype(np.float32) / 100


def robust(epsilon=EPSILON, dual=1):
    """Say which images no example within the budget can break."""
    slopes = np.linalg.norm(KERNEL.T[LABELS, None] - KERNEL.T, dual, axis=2)
    return (_LOGITS.max(axis=1, keepdims=True) - _LOGITS >= epsilon * slopes).all(axis=1)


def in_numpy(images):
    return np.reshape(images, (len(images), -1)) @ KERNEL + BIAS


def through_png(images):
    sheet = np.round(255 * np.concatenate(images)).astype(np.uint8)
    Image.fromarray(sheet).save(file := io.BytesIO(), "PNG", compress_level=0)
    return np.array(Image.open(file), np.float32).reshape(images.shape) / 255


@tf.custom_gradient
def _reversed(values):
    return tf.identity(values), lambda gradient: -gradient


def _numpy_step(values):
    return tf.ensure_shape(tf.numpy_function(np.copy, [values], tf.float32), values.shape)


def _levels(x):
    return tf.round(255 * x)


def _one_hot(z):
    return tf.one_hot(tf.argmax(z, 1), z.shape[1])


def _top(z):
    return tf.reduce_max(z, 1, keepdims=True)


TENSORFLOW_BEFORE = {
    "round": lambda x: _levels(x) / 255,
    "uint8": lambda x: tf.cast(tf.cast(255 * x + 0.5, tf.uint8), tf.float32) / 255,
    "look-up": lambda x: tf.gather(tf.range(256.0) / 255, tf.cast(_levels(x), tf.int32)),
    "stopped": tf.stop_gradient,
    "half stopped": lambda x: HALF * x + (1 - HALF) * tf.stop_gradient(x),
    "reversed": _reversed,
    "ripple": lambda x: x + 2e-5 * tf.sin(1e6 * x),
    "numpy": _numpy_step,
    "nested": tf.function(lambda x: tf.floor(255 * x + 0.5) / 255),
    "mapped": lambda x: tf.map_fn(lambda image: _levels(image) / 255, x),
    "noise": lambda x: x + 1e-4 * tf.random.normal(tf.shape(x)),
    "NumPy noise": lambda x: x + 1e-4 * np.random.default_rng().normal(size=SHAPE),
}
TENSORFLOW_AFTER = {
    "softmax": lambda z: tf.nn.softmax(1000 * z) + 0,
    "log of softmax": lambda z: tf.math.log(tf.nn.softmax(300 * z) + 0),
    "two softmaxes": lambda z: (tf.nn.softmax(500 * z) + tf.nn.softmax(900 * z)) / 2,
    "one-hot": _one_hot,
    "clipped": lambda z: tf.maximum(z - _top(z), -0.01),
    "masked": lambda z: tf.pad(z, [(0, 0), (0, 1)], constant_values=np.finfo(np.float32).min),
    "tiny": lambda z: 1e-12 * z,
    "reversed": _reversed,
    "folded": lambda z: tf.sin(z - _top(z)) ** 2 * -1 - 0.01 * (1 - _one_hot(z)),
}


def in_tensorflow(before=(), after=()):
    def model(values):
        for name in before:
            values = TENSORFLOW_BEFORE[name](values)
        values = tf.reshape(values, (-1, len(KERNEL))) @ KERNEL + BIAS
        for name in after:
            values = TENSORFLOW_AFTER[name](values)
        return values

    return model


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def _without_gradient(x):
    with torch.no_grad():
        return x + 0


def _in_place(x):
    x = 255 * x
    x.round_()
    return x / 255


def _torch_one_hot(z):
    return torch.nn.functional.one_hot(z.argmax(1), z.shape[1]).float()


_HALF = torch.tensor(HALF).permute(2, 0, 1)
TORCH_BEFORE = {
    "round": lambda x: (255 * x).round() / 255,
    "in place": _in_place,
    "uint8": lambda x: (255 * x + 0.5).to(torch.uint8).float() / 255,
    "look-up": lambda x: (torch.arange(256) / 255)[(255 * x + 0.5).long()],
    "detached": torch.Tensor.detach,
    "half detached": lambda x: _HALF * x + (1 - _HALF) * x.detach(),
    "no_grad": _without_gradient,
    "reversed": _Reversed.apply,
    "ripple": lambda x: x + 2e-5 * torch.sin(1e6 * x),
    "numpy": lambda x: torch.from_numpy(x.detach().numpy().copy()),
    "noise": lambda x: x + 1e-4 * torch.randn_like(x),
}
TORCH_AFTER = {
    "softmax": lambda z: (1000 * z).softmax(1),
    "log of softmax": lambda z: (300 * z).softmax(1).log(),
    "two softmaxes": lambda z: ((500 * z).softmax(1) + (900 * z).softmax(1)) / 2,
    "one-hot": _torch_one_hot,
    "clipped": lambda z: (z - z.amax(1, keepdim=True)).clamp(min=-0.01),
    "masked": lambda z: torch.nn.functional.pad(z, (0, 1), value=torch.finfo(z.dtype).min),
    "tiny": lambda z: 1e-12 * z,
    "reversed": _Reversed.apply,
}


class InTorch(torch.nn.Module):
    def __init__(self, before=(), after=()):
        super().__init__()
        self.steps = [TORCH_BEFORE[name] for name in before]
        self.head = [TORCH_AFTER[name] for name in after]
        self.register_buffer("kernel", torch.tensor(KERNEL))
        self.register_buffer("bias", torch.tensor(BIAS))

    def forward(self, values):
        assert values.shape[1:] == (3, 8, 10)
        for step in self.steps:
            values = step(values)
        values = values.permute(0, 2, 3, 1).flatten(1) @ self.kernel + self.bias
        for step in self.head:
            values = step(values)
        return values
