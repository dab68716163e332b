"""Activation maximisation and attention on VGG16, each beside the obvious way to do it."""

import timeit
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from advbook import images, visualization, zoo
from benchmarks.tables import publish

LAYERS, STEPS = (2, 5), 100


def pass_per_layer(model: keras.Model, photo: np.ndarray) -> list[np.ndarray]:
    """Take a compiled forward pass for each layer, and go back no further than that layer."""

    def lengths(batch: Any, layer: keras.Layer) -> Any:
        outputs = {}
        for one in model.layers:
            outputs[one] = batch = one(batch)
        return tf.norm(tf.gradients(tf.reduce_max(batch, axis=1), outputs[layer])[0], axis=-1)

    compiled = tf.function(lengths, autograph=False)
    return [compiled(photo[None], one)[0].numpy() for one in visualization.feature_stack(model)]


def race(task: str, ours: Callable[[], Any], obvious: Callable[[], Any]) -> dict[str, str]:
    results: list[Any] = []
    fast, slow = (
        min(timeit.repeat(lambda way=way: results.append(way()), number=1, repeat=2))
        for way in (ours, obvious)
    )
    pairs = zip(results[0], results[-1], strict=True)
    likeness = np.median([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs])
    return {
        "Task": task,
        "Ours, seconds": f"{fast:.1f}",
        "One at a time": f"{slow:.1f}",
        "Speed": f"× {slow / fast:.1f}",
        "Correlation of the results": f"{likeness:.3f}",
    }


def main() -> None:
    tf.get_logger().setLevel("ERROR")
    model, photo = zoo.load("imagenet/vgg16"), images.load("chelsea")
    rows = [
        race(
            f"Maximise all channels of layer {layer}",
            lambda layer=layer: visualization.maximise(model, layer, steps=STEPS),
            lambda layer=layer: visualization.maximise(model, layer, steps=STEPS, batch_size=1),
        )
        for layer in LAYERS
    ]
    attend = visualization.attention
    rows.append(
        race(
            "Attention at all 31 layers",
            lambda: attend(model, photo),
            lambda: pass_per_layer(model, photo),
        )
    )
    publish("visualization", rows, f"TensorFlow {version('tensorflow')}")


if __name__ == "__main__":
    main()
