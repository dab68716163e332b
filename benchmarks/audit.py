"""The audit beside its authors' AutoAttack: python -m benchmarks.audit [CONTEST...]."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pyautoattack import AutoAttack

from advbook import attacks, datasets, evaluation, imagenet, models
from benchmarks import networks
from benchmarks.tables import publish, timed, versions
from tests import reference

COUNT = 500
SOFTWARE = versions("pyautoattack", "torch", "tensorflow")


def autoattack(
    module: torch.nn.Module, images: np.ndarray, labels: np.ndarray, norm: str, epsilon: float
) -> np.ndarray:
    """Return which images withstand the standard version."""
    attack = AutoAttack(module, norm=norm.capitalize(), eps=epsilon, version="standard", seed=0)
    batch = networks.channels_first(images), torch.tensor(labels)
    found, _ = attack.run_standard_evaluation(
        *batch, batch_size=250 if images[0].size < 1e4 else 10
    )
    return ~attacks.succeeded(module, networks.channels_last(found), labels)


def small(name: str, norm: str, epsilon: float) -> list[dict[str, str]]:
    twins = networks.twins(name)
    images, labels = datasets.load("cifar10" if "cifar" in name else "mnist", "test", COUNT)
    peer_seconds, peer_stands = timed(autoattack, twins.torch, images, labels, norm, epsilon)
    rows = []
    for framework, model in {"Keras": twins.keras, "PyTorch": twins.torch}.items():
        seconds, report = timed(evaluation.audit, model, images, labels, epsilon=epsilon, norm=norm)
        rows.append(
            {
                "Model": f"`{name}`",
                "ε": f"{epsilon:.2g}",
                "As": framework,
                "Speed": f"× {peer_seconds / seconds:.1f}",
                "Survivors, ours": f"{report.survivors.sum()}{'' if report.conclusive else '*'}",
                "AutoAttack's": str(peer_stands.sum()),
                "Only it breaks": str(np.sum(report.survivors & ~peer_stands)),
                "Seconds, ours": f"{seconds:.0f}",
                "Its seconds": f"{peer_seconds:.0f}",
            }
        )
        print(rows[-1], flush=True)
    return rows


def linf() -> list[dict[str, str]]:
    budgets = {
        "wong_kolter_mnist": 0.1,
        "cnn_a_mnist": 0.3,
        "cnn_a_cifar10": 2 / 255,
        "mnist/adversarial-pgd": 0.3,
    }
    return [row for name, epsilon in budgets.items() for row in small(name, "linf", epsilon)]


def l2() -> list[dict[str, str]]:
    return small("cnn_a_cifar10", "l2", 0.5) + small("cnn_a_mnist", "l2", 1.0)


def solver() -> list[dict[str, str]]:
    """The digits that an exact solver breaks, and most gradient attacks do not."""
    module, rows = networks.twins("cnn_a_mnist").torch, []
    chosen = reference.SOURCES["cnn_a_mnist.pth"]["solver_only"]
    images, labels = (array[chosen] for array in datasets.load("mnist", "test"))
    contenders: dict[str, Callable[[], Any]] = {
        "AutoAttack": lambda: autoattack(module, images, labels, "linf", 0.3),
        **{
            f'`effort="{effort}"`': lambda effort=effort: (
                evaluation.audit(module, images, labels, epsilon=0.3, effort=effort).survivors
            )
            for effort in ("quick", "standard", "thorough")
        },
    }
    for title, attack in contenders.items():
        seconds, stands = timed(attack)
        rows.append({"Audit": title, "Broken": str(np.sum(~stands)), "Seconds": f"{seconds:.0f}"})
    return rows


def photos(levels: float, sampled: int, nearest: int) -> dict[str, str]:
    """AutoAttack gets a sample of the photos that we break, and our `nearest` survivors.

    A survivor costs it the same however near it is, and the nearest are the likeliest to fall.
    """
    module, epsilon = networks.resnet18(), levels / 255
    images, labels = imagenet.load(100)
    seconds, report = timed(evaluation.audit, module, images, labels, epsilon=epsilon, curve=True)
    print(report, seconds, flush=True)
    logits = np.sort(models.logits(module, report.adversarial_images), axis=1)
    standing = np.flatnonzero(report.survivors)
    broken = np.flatnonzero(report.standing["clean"] & ~report.survivors)
    strata = [
        (len(broken), np.random.default_rng(0).permutation(broken)[:sampled]),
        (len(standing), standing[np.argsort((logits[:, -1] - logits[:, -2])[standing])][:nearest]),
    ]
    estimate, results = 0.0, []
    for count, rows in strata:
        stands = np.zeros(0, bool)
        if count:
            spent, stands = timed(autoattack, module, images[rows], labels[rows], "linf", epsilon)
            estimate += spent * count / len(rows)
        results.append(f"{np.sum(~stands)} of {len(rows)}")
    return {
        "ε": f"{levels:g}/255",
        "Speed": f"× {estimate / seconds:.1f}",
        "Right when clean": str(report.standing["clean"].sum()),
        "Our survivors": f"{len(standing)}{'' if report.conclusive else '*'}",
        "AutoAttack breaks, of our broken": results[0],
        "Of our nearest survivors": results[1],
        "Seconds, ours": f"{seconds:.0f}",
        "Its seconds, scaled up": f"{estimate:.0f}",
    }


def resnet() -> list[dict[str, str]]:
    return [photos(4, sampled=10, nearest=2), photos(0.125, sampled=6, nearest=2)]


CONTESTS = {"linf": linf, "l2": l2, "solver": solver, "resnet": resnet}

if __name__ == "__main__":
    for contest in sys.argv[1:] or CONTESTS:
        publish(f"audit_{contest}", CONTESTS[contest](), SOFTWARE)
