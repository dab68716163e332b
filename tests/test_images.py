"""Photos as people really save them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from advbook import images

ROWS, COLUMNS = np.mgrid[:40, :60]
PICTURE = np.stack([4 * COLUMNS, 6 * ROWS, 255 - 4 * COLUMNS], axis=2).astype(np.uint8)
PHOTO = Image.fromarray(PICTURE)


def levels(path, size=None):
    return images.load(path, size) * 255


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("plain.png", "RGB", {}, 0),
        ("été à l'île.PNG", "RGBA", {}, 0),
        ("photo.webp", "RGB", {"lossless": True}, 0),
        ("photo.JPG", "RGB", {"quality": 98}, 2),
        ("print.jpeg", "CMYK", {"quality": 98}, 2),
        ("palette.gif", "RGB", {}, 6),
    ],
)
def test_a_format_loads_as_the_picture(name, mode, options, tolerance, tmp_path):
    PHOTO.convert(mode).save(tmp_path / name, **options)
    assert np.abs(levels(tmp_path / name) - PICTURE).mean() <= tolerance + 1e-4


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_greyscale_of_8_or_16_bits_becomes_rgb(scale, tmp_path):
    Image.fromarray(PICTURE[..., 0] * scale).save(tmp_path / "grey.png")
    np.testing.assert_allclose(levels(tmp_path / "grey.png"), PICTURE[..., [0, 0, 0]], atol=1e-4)


def test_a_phones_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    assert np.abs(levels(tmp_path / "turned.jpg") - PICTURE).mean() < 2


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_shows_as_white(mode, tmp_path):
    Image.new(mode, (5, 5), 0).save(
        tmp_path / "clear.png", **({"transparency": 0} if mode == "P" else {})
    )
    assert (images.load(tmp_path / "clear.png", None) == 1).all()


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    Image.fromarray(PICTURE[..., ::-1]).save(tmp_path / "wide.png", icc_profile=swapped)
    np.testing.assert_allclose(levels(tmp_path / "wide.png"), PICTURE, atol=1.01)
    stored = images.load(tmp_path / "wide.png", None, use_profile=False)
    np.testing.assert_allclose(stored * 255, PICTURE[..., ::-1], atol=1e-4)


def test_the_crop_is_that_of_resizing_and_then_cutting():
    whole = Image.fromarray(np.round(levels("chelsea")).astype(np.uint8))
    assert whole.size == (451, 300)
    expected = whole.resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    np.testing.assert_allclose(levels("chelsea", 224), expected, atol=1.01)


def test_a_long_strip_loads(tmp_path):
    Image.new("RGB", (500_000, 1), "red").save(tmp_path / "strip.png")
    np.testing.assert_array_equal(
        images.load(tmp_path / "strip.png"), np.tile([1, 0, 0], (224, 224, 1))
    )


@pytest.mark.parametrize("name", images.PHOTOS)
def test_what_is_saved_comes_back_rounded_and_no_more(name, tmp_path):
    image = np.clip(images.load(name) + 0.7 / 255, 0, 1)
    images.save(tmp_path / "out.png", image)
    np.testing.assert_array_equal(images.load(tmp_path / "out.png"), images.to_8_bits(image)[0])
    assert np.abs(images.to_8_bits(image) - image).max() == pytest.approx(0.3 / 255, rel=0.01)


def test_saving_refuses_to_lose_anything(tmp_path):
    with pytest.raises(ValueError, match="lossy"):
        images.save(tmp_path / "out.jpg", PICTURE)
    with pytest.raises(ValueError, match="given 2"):
        images.save(tmp_path / "out.png", [PICTURE, PICTURE])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_jpeg_in_memory_equals_jpeg_on_disk(mode, tmp_path):
    PHOTO.convert(mode).save(tmp_path / "out.jpg", quality=20)
    found = images.through_jpeg(np.asarray(PHOTO.convert(mode)), quality=20)[0]
    np.testing.assert_array_equal(found * np.ones(3), images.load(tmp_path / "out.jpg", None))


def claiming(side):
    def change(png):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda png: png[: len(png) // 2], "cannot be read"),
        (lambda png: b"<html>", "is not an image"),
        (lambda png: b"", "is not an image"),
        (claiming(10_000), "has over"),
        (claiming(100_000), "has over"),
    ],
)
def test_a_bad_file_is_named(damage, message, tmp_path):
    PHOTO.save(path := tmp_path / "bad.png")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"bad\.png {message}"):
        images.load(path)


def test_a_folder_gives_its_photos_and_nothing_else(tmp_path):
    kept = [tmp_path / "b.JPG", tmp_path / "été" / "a.png"]
    strays = [".DS_Store", "._b.JPG", "notes.txt", ".thumbnails/c.png", "folder.png/list.csv"]
    for path in [*kept, *(tmp_path / name for name in strays)]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert images.find(tmp_path) == kept
    for name in ("folder.png", "missing"):
        with pytest.raises(ValueError, match=f"{name} is not a folder with photos"):
            images.find(tmp_path / name)
