import hashlib
import tarfile
from http.client import IncompleteRead
from pathlib import Path
from unittest.mock import Mock

import keras
import numpy as np
import pytest

from advbook import datasets
from scripts import fetch_data


@pytest.fixture
def keras_mnist(monkeypatch, tmp_path):
    """Empty the data folder, and stand in for Keras's download."""

    def serve(**behaviour):
        monkeypatch.setenv("ADVBOOK_DATA", str(tmp_path))
        monkeypatch.setattr(keras.datasets.mnist, "load_data", Mock(**behaviour))

    return serve


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_the_sample_needs_no_folder_and_is_shuffled(name, monkeypatch):
    monkeypatch.delenv("ADVBOOK_DATA", raising=False)
    images, labels = datasets.load(name, "sample")
    assert (images.shape, images.dtype) == ((2000, 28, 28, 1), np.float32)
    assert (images.min(), images.max()) == (0, 1)
    assert set(labels[:100]) == set(range(10))
    np.testing.assert_array_equal(datasets.load(name, "sample", 7)[0], images[:7])


@pytest.mark.parametrize(
    ("name", "sizes", "shape"),
    [
        ("mnist", [53000, 5000, 10000], (28, 28, 1)),
        ("fashion_mnist", [55000, 5000, 10000], (28, 28, 1)),
        ("cifar10", [45000, 5000, 10000], (32, 32, 3)),
    ],
)
def test_split_sizes(name, sizes, shape, needs):
    needs(name)
    for split, size in zip(("train", "validation", "test"), sizes, strict=True):
        images, labels = datasets.load(name, split)
        assert (images.shape, labels.shape) == ((size, *shape), (size,))


def test_no_mnist_image_is_in_two_splits(needs):
    needs("mnist")
    splits = [{x.tobytes() for x in datasets.load("mnist", s)[0]} for s in datasets.SPLITS]
    assert len(set.union(*splits)) == sum(map(len, splits)) == 70000


def test_the_fashion_sample_is_the_start_of_the_test_set(needs):
    needs("fashion_mnist")
    sample, test = (datasets.load("fashion_mnist", split, 2000) for split in ("sample", "test"))
    np.testing.assert_equal(sample, test)


def test_a_download_is_checked_and_can_be_kept(needs, keras_mnist, monkeypatch, tmp_path):
    needs("mnist")
    expected, full = datasets.load("mnist", "test"), datasets.read_full("mnist")
    train, test = ((full[f"x_{part}"], full[f"y_{part}"][:, None]) for part in ("train", "test"))
    keras_mnist(return_value=(train, test))
    np.testing.assert_equal(datasets.load("mnist", "test"), expected)

    monkeypatch.setattr(datasets, "CLASS_NAMES", {"mnist": []})
    monkeypatch.setattr(fetch_data.imagenet, "paths", lambda: {tmp_path / "photo": 0})
    fetch_data.main()
    keras_mnist(side_effect=AssertionError("downloaded twice"))
    np.testing.assert_equal(datasets.load("mnist", "test"), expected)

    (tmp_path / "mnist.npz").unlink()
    full["x_test"][0, 0, 0] = 1
    keras_mnist(return_value=(train, test))
    with pytest.raises(ValueError, match=r"x_test in Keras's copy .* SHA-256"):
        datasets.load("mnist", "test")


def test_a_keras_with_the_slow_address_finds_cifar10_in_its_cache(monkeypatch, tmp_path):
    (tmp_path / "batch").write_text("images")
    with tarfile.open(archive := tmp_path / "fast.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "batch", "batch")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()

    def load_data():  # under the name that Keras 3.13 to 3.16 use
        slow = (tmp_path / "unreachable").as_uri()
        path = keras.utils.get_file(
            "cifar-10-batches-py-target", slow, extract=True, file_hash=digest
        )
        return [Path(path, "batch").read_text()], []

    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))
    monkeypatch.setattr(keras.datasets.cifar10, "load_data", load_data)
    monkeypatch.setitem(datasets._CIFAR10, "origin", archive.as_uri())
    monkeypatch.setitem(datasets._CIFAR10, "file_hash", digest)
    assert datasets._download("cifar10") == ("images",)
    assert (tmp_path / "datasets").is_dir()


@pytest.mark.parametrize(
    "fault", [Exception("URL fetch failure"), ValueError("corrupted file"), IncompleteRead(b"")]
)
def test_after_a_failed_download_the_error_says_what_to_put_where(keras_mnist, fault):
    keras_mnist(side_effect=fault)
    with pytest.raises(datasets.DownloadError, match=r"mnist\.npz.*ADVBOOK_DATA"):
        datasets.load("mnist", "train")


@pytest.mark.parametrize(
    ("fault", "raised"), [(EOFError, ValueError), (PermissionError, PermissionError)]
)
def test_other_faults_do_not_pass_for_an_unreachable_download(keras_mnist, fault, raised):
    keras_mnist(side_effect=fault)
    with pytest.raises(raised):
        datasets.load("mnist", "train")


def test_a_wrong_or_half_written_file_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVBOOK_DATA", str(tmp_path))
    path = tmp_path / "mnist.npz"
    np.savez(path, x_train=np.zeros((9, 28, 28), np.uint8))
    with pytest.raises(ValueError, match=r"mnist\.npz does not match its SHA-256"):
        datasets.load("mnist", "test")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(ValueError, match=r"mnist\.npz is not a whole"):
        datasets.load("mnist", "test")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("MNIST", "sample"), "Unknown data set"),
        (("mnist", "val"), "Unknown split"),
        (("mnist", "sample", 2001), "has 2000 images"),
        (("mnist", "sample", -1), "count"),
        (("cifar10", "sample"), "no embedded sample"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        datasets.load(*arguments)
