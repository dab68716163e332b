import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from advbook import imagenet, models, stickers
from advbook.stickers import World
from advbook.zoo import patch_data
from tests import toys

WHITE, BLACK = np.ones((8, 8, 3)), np.zeros((4, 60, 80, 3))
STILL = {"rotation": 0, "lighting": 0, "blur": 0}


@given(st.floats(0.02, 0.4), st.integers(0, 99))
def test_a_sticker_covers_its_share_of_its_box_and_stays_inside(area, seed):
    world, boxes = World((area, area), lighting=0, blur=0), [(0.25, 0, 1, 1)] * 4
    views = stickers.paste(WHITE, BLACK, world, boxes=boxes, seed=seed)
    np.testing.assert_allclose(views.mean(axis=(1, 2, 3)), 0.75 * area, rtol=0.02)
    assert not views[:, :, :20].any()


def test_with_no_area_and_no_change_of_view_the_photo_comes_back():
    photos = toys.grey_images(3, (12, 17, 3))
    np.testing.assert_allclose(stickers.paste(WHITE, photos, World((0, 0), **STILL)), photos, 1e-5)


def test_turning_and_blurring_agree_with_scipy():
    ink, draws = toys.grey_images(1, (32, 32, 3)), np.zeros((1, 14), np.float32)
    draws[0, [3, 10]] = 1  # the greatest turn and blur
    whole, settings = np.float32([[0, 0, 1, 1]]), {"area": (np.pi / 4,) * 2, "lighting": 0}
    view = World(rotation=30, blur=0, **settings).view(ink[0], 0 * ink, whole, draws)
    turned = ndimage.rotate(ink[0], 30, reshape=False, order=1)
    np.testing.assert_allclose(view[0, 8:24, 8:24], turned[8:24, 8:24], atol=1e-4)
    view = World((0, 0), lighting=0, blur=0.8).view(ink[0], ink, whole, draws)
    np.testing.assert_allclose(
        view[0], ndimage.gaussian_filter(ink[0], 0.8, radius=2, axes=(0, 1)), 1e-4
    )


def test_the_gradient_of_a_view_is_exact():
    rng, photos = np.random.default_rng(0), toys.grey_images(2, (20, 20, 3))
    ink, nudge = tf.constant(toys.grey_images(1, (6, 6, 3))[0]), rng.uniform(-0.05, 0.05, (6, 6, 3))
    draws, weights = (rng.uniform(-1, 1, s).astype(np.float32) for s in ((2, 14), photos.shape))

    def value(sticker):
        views = World((0.3, 0.4), camera=0.2).view(
            sticker, photos, np.float32([[0, 0, 1, 1]] * 2), draws
        )
        return tf.reduce_sum(weights * views)

    with tf.GradientTape() as tape:
        tape.watch(ink)
        before = value(ink)
    predicted = np.sum(tape.gradient(before, ink) * nudge)
    assert float(value(ink + nudge) - before) == pytest.approx(predicted, abs=1e-4)


def test_training_finds_the_best_sticker_for_a_model_that_likes_red():
    model, *_ = toys.linear(2, (16, 16, 3))
    model.set_weights([np.tile([[0, 0.1], [0, -0.1], [0, -0.1]], (256, 1)), np.array([0, 10])])
    photos, world = toys.grey_images(40, (16, 16, 3)), World((0.15, 0.15), lighting=0)
    sticker, history = stickers.train(stickers.towards(model, 1), photos, world, size=4, epochs=2)
    assert history.losses[1] < history.losses[0]
    assert (np.round(sticker[1:3, 1:3]) == [1, 0, 0]).all()
    assert not models.predict(model, photos).any()
    assert models.predict(model, stickers.paste(sticker, photos, world, seed=1)).all()


def test_no_test_photo_is_trained_on_or_shows_the_target(monkeypatch):
    monkeypatch.setattr(imagenet, "path", int)
    monkeypatch.setattr(patch_data.images, "load", lambda number, **_: np.array(number))
    train, test = (set(patch_data.photos(split, "toaster").tolist()) for split in ("train", "test"))
    assert not train & test
    assert imagenet.class_names().index("toaster") not in imagenet.labels()[[*train, *test]]


def test_the_printable_file_has_its_size_on_paper(tmp_path):
    stickers.save_printable(tmp_path / "s.png", 0 * WHITE, centimetres=5)
    page = Image.open(tmp_path / "s.png")
    assert page.width / page.info["dpi"][0] * 2.54 == pytest.approx(5, abs=0.01)
    assert np.mean(np.array(page) == 0) == pytest.approx(np.pi / 4, abs=0.01)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: World(area=0.1), "must be a pair"),
        (lambda: World(area=(5, 10)), "share from 0 to 1"),
        (lambda: stickers.paste(WHITE[:4], BLACK, World()), "square image"),
        (lambda: stickers.paste(WHITE, BLACK, World(), boxes=[(0, 0, 80, 60)] * 4), "as shares"),
        (lambda: stickers.save_printable("s.png", WHITE, centimetres=1e4), "from 1 to 100"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
