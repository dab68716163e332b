"""The purifier beside one forward pass of its network and the obvious loop, and in a search."""

import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from advbook import attacks, datasets, defenses, zoo
from advbook.batching import never_alone
from advbook.evaluation.leaderboard import TITLES
from advbook.models import PixelCNN
from advbook.models.mixture import Mixture
from advbook.zoo.recipes import EPSILON_ATTACK, EPSILON_DEFEND
from benchmarks.tables import publish, timed, versions

TIMED_PIXELS = 16  # each pixel costs the obvious loop the same, so a whole run would add nothing
QUERIES = 2000


def fastest(function: Callable[[], Any]) -> float:
    return min(timeit.repeat(function, number=1, repeat=4))


def obvious_seconds(pixelcnn: PixelCNN, images: np.ndarray, radius: int) -> float:
    """Time a compiled forward pass for each pixel, which serves all of its channels."""
    height, width, channels = pixelcnn.image_shape

    @tf.function
    def choose(levels: tf.Tensor, row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        mixture = Mixture.read(never_alone(pixelcnn, levels / 255)[:, row, column], channels)
        chosen = []
        for centre in tf.unstack(levels[:, row, column], axis=1):
            chosen.append(mixture.likeliest(centre, radius))
            mixture = mixture.given(chosen[-1])
        return tf.stack(chosen, axis=1)

    levels = pixelcnn.levels(images)
    choose(levels, tf.constant(0), tf.constant(0))
    started = time.perf_counter()
    for row, column in list(np.ndindex(height, width))[:TIMED_PIXELS]:
        levels[:, row, column] = choose(levels, tf.constant(row), tf.constant(column))
    return (time.perf_counter() - started) * height * width / TIMED_PIXELS


def measure(title: str, pixelcnn: PixelCNN, radius: int, batch: int) -> dict[str, str]:
    draw = partial(np.random.default_rng(0).random, (batch, *pixelcnn.image_shape), np.float32)
    images, ours = draw(), fastest(lambda: defenses.purify(pixelcnn, draw(), epsilon=radius / 255))
    compiled = tf.function(lambda pixels: never_alone(pixelcnn, pixels))
    forward = fastest(lambda: compiled(images).numpy())
    return {
        "Images": title,
        "Batch": str(batch),
        "Images a second": f"{batch / ours:.0f}",
        "Time in forward passes": f"{ours / forward:.2f}",
        "Speed over the obvious loop": f"× {obvious_seconds(pixelcnn, images, radius) / ours:.0f}",
    }


def query_costs(dataset: str, count: int) -> dict[str, str]:
    """Time a whole pipeline on images that it has not seen, and on Square's queries."""
    resnet, pixelcnn = zoo.load(f"{dataset}/resnet"), zoo.load(f"{dataset}/pixelcnn")
    pipeline = defenses.Purified(resnet, pixelcnn, epsilon=EPSILON_DEFEND[dataset] / 255)
    images, labels = datasets.load(dataset, "test", 5 * count)
    compiled, unseen = tf.function(pipeline), iter(np.split(images[count:], 4))
    afresh = fastest(lambda: compiled(next(unseen)).numpy()) / count
    budget = {"epsilon": EPSILON_ATTACK[dataset] / 255, "stop_early": False}
    search = partial(attacks.square, pipeline, images[:count], labels[:count], **budget)
    search(queries=2)
    query = timed(search, queries=QUERIES)[0] / (QUERIES * count)
    return {
        "Data set": TITLES[dataset],
        "Images": str(count),
        "A new image, in ms": f"{1000 * afresh:.1f}",
        "A query, in ms": f"{1000 * query:.1f}",
        "Speed": f"× {afresh / query:.1f}",
    }


if __name__ == "__main__":
    cases = [
        ("28 × 28 grey", zoo.load("fashion_mnist/pixelcnn"), EPSILON_DEFEND["fashion_mnist"]),
        ("32 × 32 colour", zoo.load("cifar10/pixelcnn"), EPSILON_DEFEND["cifar10"]),
    ]
    rows = [measure(*case, batch) for case in cases for batch in (1, 64, 128)]
    publish("purifier", rows, versions("tensorflow", "numba"))
    rows = [query_costs(dataset, count) for dataset in EPSILON_DEFEND for count in (2, 8)]
    publish("queries", rows, versions("tensorflow", "numba"))
