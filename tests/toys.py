"""Models that are small enough to solve by hand."""

import keras
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from advbook import models
from advbook.models.mixture import Mixture

SHAPE = (4, 5, 3)  # colour, and not square


def linear(classes=3, shape=SHAPE, scale=1.0, seed=0):
    """Return a linear classifier that is undecided on mid-grey, and its weights and biases."""
    weights = np.random.default_rng(seed).normal(size=(np.prod(shape), classes)) * scale
    biases = -weights.sum(axis=0) / 2
    model = keras.Sequential(
        [keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)]
    )
    model.set_weights([weights, biases])
    return model, weights, biases


def grey_images(count=16, shape=SHAPE, seed=1):
    """Return images far enough from 0 and 1 that small attacks are never clipped."""
    return np.random.default_rng(seed).uniform(0.3, 0.7, (count, *shape)).astype(np.float32)


def nearest(weights, biases, images, norm):
    """Return each image's exact distance to a linear model's nearest boundary."""
    if norm in ("l0", "l1"):
        return nearest_sparse(weights, biases, images, norm)
    logits = images.reshape(len(images), -1).astype(float) @ weights + biases
    normals = weights.T[logits.argmax(axis=1), None] - weights.T
    rates = np.linalg.norm(normals, {"linf": 1, "l2": 2}[norm], axis=2)
    gaps = logits.max(axis=1, keepdims=True) - logits
    return np.divide(gaps, rates, out=np.full(gaps.shape, np.inf), where=rates > 0).min(axis=1)


def nearest_sparse(weights, biases, images, norm):
    """Return the exact L0 or L1 distances within [0, 1], by spending on the best values first."""
    distances = []
    for image in images.astype(float):
        logits, options = image.ravel() @ weights + biases, []
        for other in np.argsort(logits)[:-1]:
            slopes = (weights[:, other] - weights[:, logits.argmax()]).reshape(image.shape)
            room, gap = np.where(slopes > 0, 1 - image, image), logits.max() - logits[other]
            if norm == "l0":
                gains = np.sort((np.abs(slopes) * room).sum(axis=2).ravel())[::-1].cumsum()
                options.append(1 + np.sum(gains <= gap) if gains[-1] > gap else np.inf)
            else:
                order = np.argsort(-np.abs(slopes).ravel())
                gains, costs = (
                    np.r_[0, a.ravel()[order].cumsum()] for a in (np.abs(slopes) * room, room)
                )
                options.append(np.interp(gap, gains, costs, right=np.inf))
        distances.append(min(options))
    return np.array(distances)


def pixelcnn(shape, dtype="float64"):
    """Return a small PixelCNN whose random weights all matter. float64 has no near-ties."""
    model = models.PixelCNN(shape, width=6, blocks=3, components=3, dtype=dtype)
    rng = np.random.default_rng(0)
    model.set_weights([w + rng.normal(0, 0.12, w.shape) for w in model.get_weights()])
    return model


def decode_slowly(model, levels, choose):
    """The obvious loop: a whole forward pass for each pixel, and all 256 chances for each value."""
    levels, channels = np.array(levels, float), levels.shape[3]
    every_level = tf.range(256, dtype=tf.float64)[None]
    for row, column in np.ndindex(levels.shape[1:3]):
        mixture = Mixture.read(model(levels / 255)[:, row, column, None], channels)
        for channel in range(channels):
            chances = log_softmax(logsumexp(mixture.given(every_level).logits, axis=2), axis=1)
            levels[:, row, column, channel] = choose(chances, (row, column, channel))
            mixture = mixture.given(tf.constant(levels[:, row, column, channel, None]))
    return levels
