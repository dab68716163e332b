"""The VGG port and the photos that it is checked on."""

import hashlib
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from unittest.mock import Mock

import numpy as np
import pooch
import pytest
import safetensors.numpy
from huggingface_hub.errors import LocalEntryNotFoundError

from advbook import datasets, imagenet, images, models, zoo
from advbook.zoo import hub

PHOTO = b"the photo"
FAILURES = {"too many": (429, b""), "cut short": (200, PHOTO[:4]), "wrong": (200, PHOTO.upper())}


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


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Stand in for GitHub with these replies, the last of which repeats. Returns the waits."""
    queue, waits = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = queue.pop(0) if len(queue) > 1 else queue[0]
            self.send_response(status)
            self.send_header("Content-Length", str(len(PHOTO)))
            self.end_headers()
            self.wfile.write(body)

    row = {"file": "a.JPEG", "class_index": "1", "sha256": hashlib.sha256(PHOTO).hexdigest()}
    monkeypatch.setattr(imagenet, "_index", lambda: [row])
    monkeypatch.setattr(pooch.core, "time", Mock(sleep=waits.append))
    monkeypatch.setenv("ADVBOOK_DATA", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(imagenet, "_ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        yield lambda *replies: queue.extend(replies) or waits
        server.shutdown()


def test_a_photo_is_downloaded_through_failures_and_kept(serve):
    waits = serve(*FAILURES.values(), (200, PHOTO), (404, b""))
    (kept,) = imagenet.paths(1)
    assert kept.read_bytes() == PHOTO
    assert imagenet.paths(1) == {kept: 1}
    assert len(waits) == len(FAILURES)


@pytest.mark.parametrize("failure", FAILURES)
def test_a_download_that_fails_for_a_minute_says_what_to_put_where(failure, serve, tmp_path):
    waits = serve(FAILURES[failure])
    with pytest.raises(datasets.DownloadError, match=r"Save it as .*imagenet_sample.a\.JPEG"):
        imagenet.paths(1)
    assert sum(waits) > 60
    assert not list((tmp_path / "imagenet_sample").iterdir())


@pytest.mark.parametrize("name", ["imagenet/vgg16", "coco/detr"])
def test_weights_are_asked_for_at_a_commit_and_others_are_refused(name, monkeypatch, tmp_path):
    safetensors.numpy.save_file({"other": np.ones(1)}, tmp_path / "model.safetensors")
    download = Mock(return_value=tmp_path / "model.safetensors")
    monkeypatch.setattr(hub.huggingface_hub, "hf_hub_download", download)
    for folder in (None, tmp_path):
        with pytest.raises(ValueError, match="SHA-256 differs"):
            zoo.load(name, folder=folder)
    assert re.fullmatch("[0-9a-f]{40}", download.call_args.kwargs["revision"])


def test_weights_that_are_unreachable_or_damaged_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(
        hub.huggingface_hub, "hf_hub_download", Mock(side_effect=LocalEntryNotFoundError("offline"))
    )
    with pytest.raises(datasets.DownloadError, match=r"timm/vgg16\.tv_in1k.*folder"):
        zoo.load("imagenet/vgg16")
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        zoo.load("imagenet/vgg16", folder=tmp_path)
