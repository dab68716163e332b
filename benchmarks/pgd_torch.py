"""PGD on PyTorch models, beside the loop that anyone would write."""

import numpy as np
import torch
from torch.nn import functional

from advbook import attacks, datasets, evaluation, imagenet
from benchmarks import networks
from benchmarks.tables import publish, timed, versions
from tests import reference


def plain_loop(
    module: torch.nn.Module, images: np.ndarray, labels: np.ndarray, epsilon: float, steps: int
) -> np.ndarray:
    size, parts = 128 if images[0].size < 1e4 else 10, []
    batches = networks.channels_first(images).split(size), torch.tensor(labels).split(size)
    for originals, classes in zip(*batches, strict=True):
        x = (originals + torch.empty_like(originals).uniform_(-epsilon, epsilon)).clamp(0, 1)
        for _ in range(steps):
            loss = functional.cross_entropy(module(x.requires_grad_()), classes)
            x = x.detach() + 2.5 * epsilon / steps * torch.autograd.grad(loss, x)[0].sign()
            x = x.clamp(originals - epsilon, originals + epsilon).clamp(0, 1)
        parts.append(networks.channels_last(x))
    return np.concatenate(parts)


def contest(
    title: str, module: torch.nn.Module, data: tuple[np.ndarray, ...], epsilon: float, steps: int
) -> dict[str, str]:
    contenders = plain_loop, attacks.pgd
    runs = [
        [timed(attack, module, *data, epsilon=epsilon, steps=steps) for attack in contenders]
        for _ in range(3)
    ]
    theirs, ours = (min(each, key=lambda run: run[0]) for each in zip(*runs, strict=True))
    return {
        "Model": title,
        "Images and steps": f"{len(data[0])}, {steps}",
        "Success, the loop": str(evaluation.rate(attacks.succeeded(module, theirs[1], data[1]))),
        "Ours": str(evaluation.rate(attacks.succeeded(module, ours[1], data[1]))),
        "Speed": f"× {theirs[0] / ours[0]:.2f}",
    }


if __name__ == "__main__":
    small, deep = networks.twins("cnn_a_mnist").torch, reference.resnet32_cifar10().eval()
    rows = [
        contest("`cnn_a_mnist`", small, datasets.load("mnist", "test", 512), 0.3, 40),
        contest("ResNet-32", deep, datasets.load("cifar10", "test", 64), 1 / 255, 20),
        contest("ResNet-18", networks.resnet18(), imagenet.load(8), 0.25 / 255, 15),
    ]
    publish("pgd_torch", rows, versions("torch"))
