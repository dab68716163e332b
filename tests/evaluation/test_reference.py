"""Others' PyTorch models: never under what is proved, and at most one image over the best."""

import numpy as np
import pytest

from advbook import datasets, evaluation
from tests import reference


@pytest.mark.parametrize("count", [100, pytest.param(500, marks=pytest.mark.slow)])
def test_wong_and_kolters_network_image_by_image(count, needs):
    needs("mnist")
    known = reference.SOURCES[name := "wong_kolter_mnist.pth"]
    report = evaluation.audit(
        reference.small_cnn(name), *datasets.load("mnist", "test", count), epsilon=0.1
    )
    wrong, breakable, undecided = (
        {row for row in known[f"first_500_{fate}"] if row < count}
        for fate in ("wrong", "breakable", "open")
    )
    broken = set(np.flatnonzero(~report.survivors))
    assert set(np.flatnonzero(~report.standing["clean"])) == wrong
    assert broken <= wrong | breakable | undecided and len(breakable - broken) <= 1
    assert report.conclusive and not report.warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "epsilon", "proved", "best"),
    [("mnist", 0.3, 152, 153), ("cifar10", 2 / 255, 97, 100)],
)
def test_the_verifiers_benchmarks(dataset, epsilon, proved, best, needs):
    needs(dataset)
    name = f"cnn_a_{dataset}.pth"
    model = reference.small_cnn(name) if dataset == "mnist" else reference.cnn_a_cifar10()
    rows, (images, labels) = reference.SOURCES[name]["benchmark"], datasets.load(dataset, "test")
    report = evaluation.audit(model, images[rows], labels[rows], epsilon=epsilon)
    assert proved <= report.survivors.sum() <= best + 1
    assert report.conclusive and not report.warnings


def test_a_plain_resnet_is_accurate_and_not_robust(needs):
    needs("cifar10")
    images, labels = datasets.load("cifar10", "test", 32)
    report = evaluation.audit(reference.resnet32_cifar10(), images, labels, epsilon=8 / 255)
    assert report.clean.low < 0.9263 < report.clean.high
    assert report.robust_accuracy == 0 and report.conclusive
