"""Each public feature as a user calls it: the first call and the second, on two sizes of input."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from advbook import attacks, datasets, defenses, evaluation, imagenet, sweeps, visualization, zoo
from advbook.detectors import LikelihoodDetector, SqueezingDetector
from benchmarks.tables import publish, timed, versions

PAGE = Path(__file__).resolve().parents[1] / "book" / "concepts" / "black_box_attacks.ipynb"
Feature = tuple[str, str, Callable[[], Any]]  # its name, its input, and a call


def program(code: str) -> Callable[[], Any]:
    return partial(subprocess.run, [sys.executable, "-c", code], check=True, capture_output=True)


def on_small_images(count: int) -> Iterator[Feature]:
    """Load every model afresh, so that the first call pays for compiling."""
    images, labels = datasets.load("fashion_mnist", "test", count)
    digits, size = datasets.load("mnist", "test", count), f"{count} × 28²"

    def load(name: str) -> Any:
        return zoo.load(f"fashion_mnist/{name}")

    for name in ("pgd", "apgd", "race", "transfer"):
        attack = getattr(attacks, name)
        yield f"`{name}`", size, partial(attack, load("cnn"), images, labels, epsilon=0.03)
    yield "`fmn`", size, partial(attacks.fmn, load("cnn"), images, labels)
    audit = partial(evaluation.audit, load("cnn"), images, labels, epsilon=0.03)
    yield "`audit`, quick", size, partial(audit, effort="quick")
    yield "`grad_cam`", size, partial(visualization.grad_cam, load("cnn"), images)
    detectors = {
        "VAE": load("vae-detector"),
        "Squeezing": SqueezingDetector(load("cnn"), bits=3),
        "Likelihood": LikelihoodDetector(load("cnn"), load("pixelcnn")),
    }
    for name, detector in detectors.items():
        yield f"{name} detector", size, partial(detector.score, images)
    purify = partial(defenses.purify, load("pixelcnn"), epsilon=48 / 255)
    unseen = iter([images, images[:, ::-1]])  # it would remember the same ones
    yield "`purify`", size, lambda: purify(next(unseen))
    certify = partial(defenses.certify_intervals, zoo.load("mnist/interval-bounds"))
    yield "`certify_intervals`", size, partial(certify, *digits, epsilon=0.3)
    smoothed = defenses.Smoothed(zoo.load("mnist/gaussian-noise"), sigma=0.5)
    yield "`Smoothed.certify`, 200 draws", size, partial(smoothed.certify, digits[0], draws=200)


def on_a_photo() -> Iterator[Feature]:
    model, size = zoo.load("imagenet/vgg16"), "1 × 224², VGG16"
    photo, label = (array[-1:] for array in imagenet.load(2))
    budget = {"epsilon": 2 / 255}
    yield "`fgsm`", size, partial(attacks.fgsm, model, photo, label, **budget)
    yield "`pgd`, 10 steps", size, partial(attacks.pgd, model, photo, label, steps=10, **budget)
    yield "`fmn`, 10 steps", size, partial(attacks.fmn, model, photo, label, steps=10)
    yield (
        "`transfer`, 2 steps",
        size,
        partial(attacks.transfer, model, photo, label, steps=2, **budget),
    )
    yield "`grad_cam`", size, partial(visualization.grad_cam, model, photo)
    yield "`attention`", size, partial(visualization.attention, model, photo)


def everything(folder: str) -> Iterator[Feature]:
    yield "`import advbook`", "a new process", program("import advbook")
    yield "`import tensorflow`", "a new process", program("import tensorflow")
    yield "Importing `evaluation`", "a new process", program("import advbook.evaluation")
    own = zoo.load("mnist/cnn")
    yield "Your own `model(image)`", "1 × 28²", partial(own, np.zeros((1, 28, 28, 1), np.float32))
    yield from on_small_images(5)
    yield from on_small_images(203)
    yield from on_a_photo()
    grid = {"count": [4], "queries": [50], "rounds": [1]}
    yield (
        "`sweeps.run`",
        "one short run, then its stored copy",
        partial(sweeps.run, PAGE, grid, folder),
    )


if __name__ == "__main__":
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, given, call in everything(scratch):
            first, second = (f"{timed(call)[0]:.2f}" for _ in range(2))
            rows.append({"Feature": name, "Input": given, "First call": first, "Second": second})
            print(*rows[-1].values(), flush=True)
    publish("features", rows, versions("tensorflow"))
