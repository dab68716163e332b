"""Each benchmark's network in both frameworks, with the same weights, so that all race alike."""

from collections import OrderedDict
from typing import NamedTuple

import keras
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from keras import layers
from safetensors.torch import load_file
from torch import nn

from advbook import zoo
from tests import reference

_RESNET = "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"


class Twins(NamedTuple):
    keras: keras.Model
    torch: nn.Module


def twins(name: str) -> Twins:
    """Return a reference model, or the zoo's `strided` network of this name."""
    if "/" in name:
        model = zoo.load(name)
        module = _strided_in_torch(model)
    else:
        colour = name == "cnn_a_cifar10"
        module = reference.cnn_a_cifar10() if colour else reference.small_cnn(f"{name}.pth")
        model = _small_cnn_in_keras(module)
    module = module.eval().requires_grad_(False)
    noise = np.random.default_rng(0).random((4, *model.input_shape[1:]), np.float32)
    np.testing.assert_allclose(model(noise), module(channels_first(noise)), atol=1e-3)
    return Twins(model, module)


def channels_first(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images).permute(0, 3, 1, 2).contiguous()


def channels_last(images: torch.Tensor) -> np.ndarray:
    return images.detach().permute(0, 2, 3, 1).numpy().clip(0, 1)


def _small_cnn_in_keras(module: nn.Module) -> keras.Model:
    start = [keras.Input((28, 28, 1))]
    if isinstance(module, reference.Standardised):
        mean, deviation = module.mean.numpy().ravel(), module.deviation.numpy().ravel()
        start = [keras.Input((32, 32, 3)), layers.Normalization(mean=mean, variance=deviation**2)]
    convolutions = [layers.Conv2D(width, 4, 2, "same", activation="relu") for width in (16, 32)]
    dense = [layers.Dense(100, "relu"), layers.Dense(10)]
    flatten = [layers.Permute((3, 1, 2)), layers.Flatten()]
    model = keras.Sequential([*start, *convolutions, *flatten, *dense])
    weights = [weight.detach().numpy() for weight in module.parameters()]
    model.set_weights([w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in weights])
    return model


def _strided_in_torch(model: keras.Model) -> nn.Module:
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(1600, 256), nn.ReLU(), nn.Linear(256, 10)),
    )
    weights = model.get_weights()
    weights[6] = weights[6].reshape(25, 64, 256).transpose(1, 0, 2).reshape(1600, 256)
    for parameter, w in zip(network.parameters(), weights, strict=True):
        parameter.data = torch.tensor(w.transpose(3, 2, 0, 1) if w.ndim == 4 else w.T).contiguous()
    return reference.Standardised(network, [0.5], [0.25])


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if outputs > inputs:
            shortcut = nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)
            self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (self.downsample(x) + change).relu()


def resnet18() -> nn.Module:
    """Return timm's ImageNet ResNet-18, in PyTorch alone."""
    widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
    parts = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
        **{
            f"layer{stage}": nn.Sequential(_Block(inputs, width), _Block(width, width))
            for stage, (inputs, width) in enumerate(widths, 1)
        },
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(512, 1000),
    )
    network, (repository, revision) = nn.Sequential(parts), _RESNET
    path = hf_hub_download(repository, "model.safetensors", revision=revision)
    network.load_state_dict(load_file(path))
    module = reference.Standardised(network, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return module.eval().requires_grad_(False)
