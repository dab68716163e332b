"""Networks that others trained, with what exact solvers have shown about them."""

import json
import os
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from advbook import datasets

SOURCES = json.loads(Path(__file__).with_name("reference.json").read_text())


def fetch(name):
    """Return a file in the data folder, after downloading it if it is not there."""
    folder = Path(os.environ["ADVBOOK_DATA"]).expanduser() / "reference_models"
    return datasets.fetch(SOURCES[name]["url"], SOURCES[name]["sha256"], folder / name)


def weights(name):
    return torch.load(fetch(name), map_location="cpu", weights_only=True)


class Standardised(nn.Module):
    def __init__(self, network, mean, deviation):
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(deviation)[:, None, None])

    def forward(self, images):
        return self.network((images - self.mean) / self.deviation)


def small_cnn(name, channels=1, side=28):
    network = nn.Sequential(
        *(nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2 * side**2, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    network.load_state_dict(weights(name))
    return network


def cnn_a_cifar10():
    mean, deviation = [125.3, 123.0, 113.9], [63.0, 62.1, 66.7]
    network = small_cnn("cnn_a_cifar10.pth", 3, 32)
    return Standardised(network, [m / 255 for m in mean], [d / 255 for d in deviation])


class _Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)

    def forward(self, x):
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.added:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2))
        return (x + change).relu()


def resnet32_cifar10():
    network = nn.Sequential()
    network.conv1, network.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
    network.relu = nn.ReLU()
    for stage, (inputs, width) in enumerate([(16, 16), (16, 32), (32, 64)], 1):
        blocks = [_Block(inputs, width), *(_Block(width, width) for _ in range(4))]
        network.add_module(f"layer{stage}", nn.Sequential(*blocks))
    network.pool, network.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network.linear = nn.Linear(64, 10)
    state = weights("resnet32_cifar10.pth")["state_dict"]
    network.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
    return Standardised(network, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
