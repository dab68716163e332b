"""The VGG port and the photos that it is checked on."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from advbook import datasets, imagenet, images, models, zoo
from advbook.zoo import hub


@pytest.mark.slow
def test_vgg16_scores_what_the_original_weights_do(needs):
    needs("imagenet_sample")
    photos, labels = imagenet.load()
    ranking = np.argsort(-models.logits(zoo.load("imagenet/vgg16"), photos), axis=1)
    assert np.sum(ranking[:, 0] == labels) == 256  # 85.3%
    assert np.sum(ranking[:, :5] == labels[:, None]) == 293  # 97.7%


def test_class_names_are_in_the_networks_order():
    names = imagenet.class_names()
    assert len(names) == 1000
    assert [names[n] for n in (9, 208, 892)] == ["ostrich", "Labrador retriever", "wall clock"]


def test_a_photo_is_found_by_its_class_or_else_by_its_path(needs):
    needs("imagenet_sample")
    path, label = next(iter(imagenet.paths(1).items()))
    for name in (imagenet.class_names()[label], path):
        np.testing.assert_array_equal(imagenet.photo(name), images.load(path))
    with pytest.raises(ValueError, match="no photo of 'tench'"):
        imagenet.photo("tench")


def test_a_photo_is_downloaded_checked_and_kept(needs, monkeypatch, tmp_path):
    needs("imagenet_sample")
    (source,) = imagenet.paths(1)
    shutil.copy(source, tmp_path)
    monkeypatch.setenv("ADVBOOK_DATA", str(tmp_path / "data"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(imagenet, "_ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        (kept,) = imagenet.paths(1)
        with pytest.raises(datasets.DownloadError, match="imagenet_sample"):
            imagenet.paths(2)
        server.shutdown()
    assert kept.read_bytes() == source.read_bytes()
    assert imagenet.paths(1) == {kept: 1}


def test_weights_that_are_unreachable_or_damaged_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(
        hub.huggingface_hub, "hf_hub_download", Mock(side_effect=LocalEntryNotFoundError("offline"))
    )
    with pytest.raises(datasets.DownloadError, match=r"timm/vgg16\.tv_in1k.*folder"):
        zoo.load("imagenet/vgg16")
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        zoo.load("imagenet/vgg16", folder=tmp_path)
