"""Both VGG ports, against logits from timm's own networks in PyTorch 2.13."""

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from advbook import images, models, visualization, zoo
from advbook.models.vgg import Convolution

CLASSES = [0, 208, 281, 892, 999]


def write_random_vgg11(folder):
    """Write seeded weights in the layout of timm/vgg11.tv_in1k."""
    widths = [3, 64, 128, 256, 256, 512, 512, 512, 512]
    shapes = {
        f"features.{number}": (widths[index + 1], widths[index], 3, 3)
        for index, number in enumerate([0, 3, 6, 8, 11, 13, 16, 18])
    }
    shapes |= {"pre_logits.fc1": (4096, 512, 7, 7), "pre_logits.fc2": (4096, 4096, 1, 1)}
    shapes |= {"head.fc": (1000, 4096)}
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        span = np.float32(np.sqrt(24 / np.prod(shape[1:])))
        tensors[f"{name}.weight"] = span * (rng.random(shape, np.float32) - 0.5)
        tensors[f"{name}.bias"] = 0.1 * rng.random(shape[0], np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def logits(model):
    return models.logits(model, images.load("chelsea"))[0, CLASSES]


def test_vgg11_agrees_with_pytorch_on_random_weights(tmp_path):
    write_random_vgg11(tmp_path)
    model = zoo.load("imagenet/vgg11", folder=tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert len(visualization.feature_stack(model)) == 21
    np.testing.assert_allclose(logits(model), [-1.658, 3.912, -4.378, 0.48, -3.06], atol=0.01)


def test_vgg16_agrees_with_pytorch():
    expected = [0.696, -2.562, 17.955, 4.008, 3.4]
    np.testing.assert_allclose(logits(zoo.load("imagenet/vgg16")), expected, atol=0.01)


@pytest.mark.parametrize("height", [1, 2, 3, 4, 7, 14])
def test_a_photo_in_halves_gets_the_values_and_gradient_that_it_gets_in_a_batch(height):
    layer, rng = Convolution(4, 3, padding="same"), np.random.default_rng(height)
    pair = tf.constant(rng.random((2, height, 5, 3), np.float32))

    def first(batch):
        with tf.GradientTape() as tape:
            tape.watch(batch)
            output = layer(batch)[0]
            total = tf.reduce_sum(output**2)
        return output, tape.gradient(total, batch)[0]

    for alone, together in zip(first(pair[:1]), first(pair), strict=True):
        np.testing.assert_allclose(alone, together, atol=1e-5)
