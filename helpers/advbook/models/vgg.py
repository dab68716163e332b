"""VGG for ImageNet, and the reading of its torchvision weights as timm stores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors
from keras import layers, ops

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
VGG11 = ((64,), (128,), (256, 256), (512, 512), (512, 512))
VGG16 = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


@keras.saving.register_keras_serializable("advbook")
class Convolution(layers.Conv2D):
    """A 3 x 3 Conv2D with "same" padding that is quick on a single photo, however it is called.

    A lone photo is slow for the reason in `never_alone`. Its top and its bottom, overlapping by
    two rows, make a batch of two at half the price of two copies.
    """

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        count, height = inputs.shape[:2]
        if count != 1 or height is None:
            return super().convolution_op(inputs, kernel)
        half = (height + 1) // 2
        rows = min(half + 1, height)
        parts = super().convolution_op(
            ops.concatenate([inputs[:, :rows], inputs[:, -rows:]]), kernel
        )
        return ops.concatenate([parts[:1, :half], parts[1:, rows - (height - half) :]], axis=1)


def vgg(blocks: Sequence[Sequence[int]] = VGG16) -> keras.Model:
    """Build a VGG for 224 x 224 photos, with zeros for weights. `blocks` holds its filter counts.

    The layer `features_n` is number n of torchvision's feature stack.
    """
    stack: list[keras.Layer] = []
    zeros = {"kernel_initializer": "zeros"}
    for block in blocks:
        for filters in block:
            name = f"features_{len(stack)}"
            stack.append(Convolution(filters, 3, padding="same", name=name, **zeros))
            stack.append(layers.ReLU(name=f"features_{len(stack)}"))
        stack.append(layers.MaxPooling2D(2, name=f"features_{len(stack)}"))
    model = keras.Sequential(
        [
            keras.Input((224, 224, 3)),
            layers.Normalization(mean=MEAN, variance=DEVIATION**2, name="normalisation"),
            *stack,
            layers.Permute((3, 1, 2)),  # PyTorch flattens with the channels first
            layers.Flatten(),
            layers.Dense(4096, activation="relu", name="pre_logits_fc1", **zeros),
            layers.Dense(4096, activation="relu", name="pre_logits_fc2", **zeros),
            layers.Dense(1000, name="head_fc", **zeros),
        ],
        name="vgg",
    )
    model.quick_alone = True  # tells `Logits` that one photo needs no partner
    return model


def from_file(blocks: Sequence[Sequence[int]], path: str | Path) -> keras.Model:
    """Read a `vgg` from timm's model.safetensors, whose tensors are named after its layers."""
    model = vgg(blocks)
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            for layer in model.layers:
                if layer.trainable_weights:
                    key = ".".join(layer.name.rsplit("_", 1))
                    kernel = file.get_tensor(f"{key}.weight")  # (out, in, height, width)
                    if isinstance(layer, layers.Dense):
                        layer.kernel.assign(kernel.reshape(len(kernel), -1).T)
                    else:
                        layer.kernel.assign(kernel.transpose(2, 3, 1, 0))
                    layer.bias.assign(file.get_tensor(f"{key}.bias"))
    except (safetensors.SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or holds another network: {error}") from error
    return model
