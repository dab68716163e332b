"""Receptive fields, ascent and the search of photos, on chains that are small enough to check."""

import tracemalloc

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from PIL import Image
from scipy import ndimage

from advbook import images, visualization
from advbook.models import vgg

SPREAD = np.array([0.2, 0.25, 0.3], np.float32)


@pytest.fixture(scope="module")
def chain():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Normalization(mean=[0.5] * 3, variance=SPREAD**2),
            *(layers.Conv2D(6, 3, padding="same", bias_initializer="random_normal"), layers.ReLU()),
            layers.MaxPooling2D(2),
            *(layers.Conv2D(5, 3, padding="same"), layers.ReLU()),
            *(layers.Flatten(), layers.Dense(4)),
        ]
    )


def support(stack, side):
    """Return the width of the region in which a central unit's gradient is not zero."""

    @tf.function(autograph=False)
    def gradient():
        values = pixels = tf.random.stateless_uniform((8, side, side, 3), (0, 0))
        for layer in stack:
            values = layer(values)
        return tf.gradients(values[:, values.shape[1] // 2, values.shape[2] // 2], pixels)[0]

    return np.ptp(np.nonzero(gradient().numpy())[2]) + 1


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=3))
def test_the_receptive_field_is_the_support_of_a_gradient(design):
    stack = [layers.Conv2D(2, 1)]
    for size, kind in design:
        settings = [{}, {"strides": 2}, {"dilation_rate": 2}][kind % 3]
        convolution = layers.Conv2D(2, size, padding="same", **settings)
        stack.append(layers.AveragePooling2D(size, 2) if kind == 3 else convolution)
    model = keras.Sequential([keras.Input((64, 64, 3)), *stack])
    assert visualization.receptive_field(model, len(design)) == support(stack, 64)


def test_vgg11s_receptive_fields_are_the_known_ones_and_those_of_its_gradients():
    model = vgg.vgg([[4] * len(block) for block in vgg.VGG11])
    stack, rng = visualization.feature_stack(model), np.random.default_rng(0)
    for layer in stack:
        layer.set_weights([rng.uniform(-0.4, 1, w.shape) / 8 for w in layer.weights])
    sizes = [visualization.receptive_field(model, n) for n in range(len(stack))]
    assert sorted(set(sizes)) == [3, 4, 8, 10, 18, 26, 30, 46, 62, 70, 102, 134, 150]
    assert len(sizes) == 21 and sizes[:3] == [3, 3, 4]
    # A max pooling passes on one input of four, so deep down the outermost pixels are seldom hit.
    assert [support(stack[: n + 1], 64) for n in range(7)] == sizes[:7]


def test_a_patch_gets_the_response_that_it_has_inside_a_photo(chain):
    photo = images.load("chelsea", 32)
    maps = visualization.feature_maps(chain, photo)
    assert len(maps) == 5
    # Unit (5, 7) of layer 3 pools rows 8 to 13, whose convolution reads one row further each way.
    found = visualization.responses(chain, 3, photo[7:15, 11:19])
    np.testing.assert_allclose(found[0], maps[3][5, 7], atol=1e-5)


@pytest.mark.parametrize("layer", [0, 1])
def test_the_first_layers_best_patch_is_the_sign_of_its_filter(chain, layer):
    signs = np.sign(chain.layers[1].kernel.numpy()).transpose(3, 0, 1, 2)
    found = visualization.maximise(chain, layer, steps=30)
    np.testing.assert_allclose(found, 0.5 + SPREAD * signs, atol=1e-5)


@pytest.mark.parametrize("method", ["pixels", "smooth", "fourier"])
def test_a_batch_climbs_as_its_channels_do_alone(chain, method):
    together, alone = (
        visualization.maximise(chain, 3, [4, 0, 2], method=method, steps=12, batch_size=size)
        for size in (None, 1)
    )
    assert np.abs(together - alone).mean() < 0.01
    blank = visualization.responses(chain, 3, np.full((3, 8, 8, 3), 0.5))
    assert ((visualization.responses(chain, 3, together) - blank)[range(3), [4, 0, 2]] > 0.05).all()


def test_a_rough_plane_is_replaced_by_its_blur(chain):
    one_step = {"steps": 1, "learning_rate": 0.5}
    plain = visualization.maximise(chain, 0, **one_step)
    blurred = ndimage.uniform_filter(plain, (1, 3, 3, 1), mode="nearest")
    distance = np.abs(plain - blurred).mean(axis=(1, 2), keepdims=True) / SPREAD
    limit = float(np.median(distance)) + 1e-3
    smooth = visualization.maximise(chain, 0, method="smooth", roughness=limit, **one_step)
    assert (distance > limit).any()
    np.testing.assert_allclose(smooth, np.where(distance > limit, blurred, plain), atol=1e-5)


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    folder = tmp_path_factory.mktemp("album")
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.PNG")
    return images.find(folder)


def test_the_search_finds_what_trying_every_patch_finds(chain, album):
    found = visualization.top_patches(chain, album, {3: [1, 4], 0: [2]}, count=3, batch_size=2)
    assert set(found) == {(3, 1), (3, 4), (0, 2)}
    for (layer, channel), patches in found.items():
        size, stride = {0: (3, 1), 3: (8, 2)}[layer]
        corners, best = range(0, 33 - size, stride), []
        for path in album:
            photo = images.load(path, 32)
            crops = [photo[r : r + size, c : c + size] for r in corners for c in corners]
            scores = visualization.responses(chain, layer, crops)[:, channel]
            best.append((scores.max(), path, crops[scores.argmax()]))
        for patch, (score, path, crop) in zip(patches, sorted(best)[:1:-1], strict=True):
            assert (patch.response, patch.path) == (pytest.approx(score, abs=1e-4), path)
            np.testing.assert_array_equal(patch.pixels, crop)


def test_the_search_needs_no_more_memory_for_more_photos(chain, album):
    def peak(copies):
        tracemalloc.start()
        visualization.top_patches(chain, album * copies, {3: range(5)}, batch_size=10)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(60)[0] < 1.5 * peak(6)[0]


def test_bad_requests_are_named(chain, album):
    cases = {
        "no layer 5: they run from 0 to 4": lambda: visualization.receptive_field(chain, 5),
        "channels 0 to 4, not 5": lambda: visualization.top_patches(chain, album, {3: [5]}),
        "Choose from pixels": lambda: visualization.maximise(chain, 0, method="lucid"),
        "sees 8 x 8": lambda: visualization.responses(chain, 3, np.zeros((1, 9, 9, 3))),
        "one image, not 2": lambda: visualization.feature_maps(chain, np.zeros((2, 32, 32, 3))),
        "Only grad_cam": lambda: visualization.feature_stack(
            keras.Model(chain.inputs, chain.outputs)
        ),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
