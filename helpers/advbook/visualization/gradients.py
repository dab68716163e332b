"""Maps of where a class's score comes from, read off one backward pass.

The pass is compiled, since an eager one also computes the gradients of all the kernels.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from advbook import models
from advbook.batching import batches, fitting_batch
from advbook.inputs import as_images, as_labels
from advbook.tracing import compiled
from advbook.visualization.stack import feature_stack, one_image, up_to

_CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D)


def attention(model: keras.Model, image: ArrayLike, label: int | None = None) -> list[np.ndarray]:
    """Return, for each layer and position, the L2 length over channels of the logit's gradient.

    The class is `label`, or else the predicted one.
    """
    pixels, stack = one_image(image), feature_stack(model)
    view = models.Logits(model, pixels.shape[1:])
    labels = None if label is None else as_labels(label, 1, view.classes)

    @partial(compiled, autograph=False)
    def lengths(batch: Any) -> list[Any]:
        tape, score, outputs = _record(view, stack, batch, labels)
        gradients = tape.gradient(score, [outputs[layer] for layer in stack])
        return [tf.norm(gradient[0], axis=-1) for gradient in gradients]

    return [models.checked(length.numpy()) for length in lengths(pixels)]


def grad_cam(
    model: keras.Model,
    images: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    layer: int | str | None = None,
    plus_plus: bool = False,
    batch_size: int | None = None,
) -> np.ndarray:
    """Return a Grad-CAM map for each image, of the image's height and width, scaled to [0, 1].

    The model may be Sequential, Functional or subclassed, with other models nested in it, and may
    return logits or probabilities. A map with no positive evidence is all zeros.

    Args:
        labels: The classes to explain. By default, the predicted ones.
        layer: A layer's name, at any depth, or its number in the feature stack. By default, the
            last feature map that is as large as the last convolution's.
        plus_plus: Weigh the channels as Grad-CAM++ does.
    """
    pixels = as_images(images)
    view = models.Logits(model, pixels.shape[1:])
    classes = None if labels is None else as_labels(labels, len(pixels), view.classes)
    watched = list(dict.fromkeys(_leaves(model)))
    if isinstance(layer, str):
        watched = [one for one in watched if one.name == layer]
        if len(watched) != 1:
            raise ValueError(f"The model has {len(watched)} layers named {layer!r}, and not one.")
    elif layer is not None:
        watched = up_to(model, layer)[-1:]

    @partial(compiled, autograph=False)
    def explain(batch: Any, wanted: Any) -> Any:
        tape, score, outputs = _record(view, watched, batch, wanted)
        if not (outputs := _last_map(outputs) if layer is None else outputs):
            raise ValueError("Found no feature map there. Set `layer` to the name of one.")
        (output,) = outputs.values()
        if (gradient := tape.gradient(score, output)) is None:
            raise ValueError("No gradient leads from the class's score back to that layer.")
        features, gradients = (tf.cast(x[: batch.shape[0]], "float32") for x in (output, gradient))
        evidence = tf.reduce_sum(_weights(features, gradients, plus_plus) * features, 3, True)
        return tf.image.resize(evidence, pixels.shape[1:3])[..., 0]

    maps = np.zeros(pixels.shape[:3], np.float32)
    for rows in batches(len(pixels), fitting_batch(pixels, batch_size), "Explaining"):
        maps[rows] = explain(pixels[rows], None if classes is None else classes[rows])
    maps = np.maximum(models.checked(maps), 0)
    peaks = maps.max(axis=(1, 2), keepdims=True)
    return maps / np.where(peaks > 0, peaks, 1)


def _weights(features: Any, gradients: Any, plus_plus: bool) -> Any:
    if not plus_plus:
        return tf.reduce_mean(gradients, (1, 2), keepdims=True)
    # The paper's g^2 / (2 g^2 + g^3 sum(A)), with g^2 cancelled so that a tiny g cannot underflow.
    rising = tf.nn.relu(gradients)
    shares = tf.math.divide_no_nan(rising, 2 + rising * tf.reduce_sum(features, (1, 2), True))
    return tf.reduce_sum(shares, (1, 2), keepdims=True)


def _record(
    view: models.Logits, watched: list[keras.Layer], pixels: Any, labels: Any
) -> tuple[tf.GradientTape, Any, dict[keras.Layer, Any]]:
    """Run the model under a tape, and keep the feature maps of these layers as they pass.

    Keras cannot build a model that ends inside a nested one, so each layer's `call` is wrapped
    for the length of this pass.
    """
    outputs: dict[keras.Layer, Any] = {}

    def keeping(layer: keras.Layer) -> Any:
        call = layer.call

        def wrapped(*arguments: Any, **settings: Any) -> Any:
            output = call(*arguments, **settings)
            if tf.is_tensor(output) and len(output.shape) == 4:
                tape.watch(output)
                outputs.pop(layer, None)  # a layer that is used twice counts where it ran last
                outputs[layer] = output
            return output

        return mock.patch.object(layer, "call", wrapped)

    with ExitStack() as wrappers, tf.GradientTape(watch_accessed_variables=False) as tape:
        for layer in watched:
            wrappers.enter_context(keeping(layer))
        logits = view(pixels)
        score = tf.gather(logits, tf.argmax(logits, 1) if labels is None else labels, batch_dims=1)
    return tape, score, outputs


def _leaves(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield layer
        if isinstance(layer, keras.Model):
            yield from _leaves(layer)


def _last_map(outputs: dict[keras.Layer, Any]) -> dict[keras.Layer, Any]:
    sizes = [x.shape[1:3] for one, x in outputs.items() if isinstance(one, _CONVOLUTIONS)]
    size = [size for size in sizes if size != (1, 1)][-1:]
    return dict([(one, x) for one, x in outputs.items() if x.shape[1:3] in size][-1:])
