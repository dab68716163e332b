"""The audit of saved models. One linear classifier, saved in many ways, has one exact answer."""

import dataclasses
import json
from html.parser import HTMLParser
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from advbook import models, reports
from advbook.evaluation.own import Findings, Job, workers
from tests import toys
from tests.evaluation.saved import DISTANCES, LABELS, LEVELS, MODEL, NAMES, NORMAL, PIXELS


def chain(*stack):
    return keras.Sequential([keras.Input(toys.SHAPE), *stack])


def sigmoid(scale):
    model = chain(layers.Flatten(), layers.Dense(1, "sigmoid"))
    model.set_weights([scale * part for part in NORMAL])
    return model


def assert_exact(job, findings):
    for budget, estimate in zip(findings.budgets, findings.curve, strict=True):
        assert estimate.value == np.mean(budget < DISTANCES)
    assert 0.1 < findings.robust.value == findings.curve[3].value < 0.9
    assert len(job.gallery) == 8 and findings.conclusive


@pytest.mark.parametrize("path", ["m.h5", "exported"])
def test_a_saturated_sigmoid_gets_the_exact_answer(settings, path):
    sigmoid(1e4).save(path) if path.endswith(".h5") else sigmoid(1e4).export(path, verbose=False)
    job = Job(settings(path))
    findings = job.run()
    assert_exact(job, findings)
    assert findings.added["APGD-CE"][1] == findings.robust


def test_scaling_augmentation_and_softmax_change_nothing(settings):
    undo = layers.Rescaling(2 / 255, 10 / 255)
    chain(layers.RandomFlip(), undo, MODEL, layers.Dropout(0.5), layers.Softmax()).save("m.keras")
    job = Job(settings(input_range="0, 255", mean="10", std="2"))
    assert_exact(job, job.run())


def test_an_export_whose_augmentation_is_still_on_is_audited_as_random(settings):
    chain(layers.RandomBrightness(0.001, (0, 1)), MODEL).export("exported", verbose=False)
    findings = Job(settings("exported", count=20)).run()
    assert any("random" in text for text in findings.warnings)
    rows = [int(image["name"][7:-1]) for image in findings.images]
    assert findings.robust.value == pytest.approx(np.mean(DISTANCES[rows] > 0.01), abs=0.11)


def test_an_inconclusive_job_fails_its_gate_and_says_so_first(settings):
    mean_of_batch = layers.Lambda(lambda z: z - keras.ops.mean(z, axis=0))
    chain(MODEL, mean_of_batch).export("exported", verbose=False)
    findings = Job(settings("exported", min_robust_accuracy=0.01)).run()
    assert findings.robust.value > 0.01 and not findings.passed
    assert findings.verdict.startswith("INCONCLUSIVE. The model's scores for an image depend")
    findings.save("r.json")
    assert json.loads(Path("r.json").read_text())["summary"]["conclusive"] is False


def test_a_folder_gives_a_report_in_which_names_stay_text(settings):
    for stray in (".DS_Store", f"{NAMES[0]}/._1.png", f"{NAMES[0]}/Thumbs.db", ".cache/1.png"):
        Path("photos", stray).parent.mkdir(exist_ok=True)
        Path("photos", stray).write_text("no photo")
    job = Job(settings(data_path="photos", min_robust_accuracy=0.99))
    findings = job.run()
    assert_exact(job, findings)
    assert findings.class_names == NAMES and not findings.passed
    for label, (_, robust) in findings.by_class.items():
        assert robust.value == np.mean(DISTANCES[label == LABELS] > 0.01)

    findings.save("r.json")
    assert Findings.load("r.json") == findings
    assert json.loads(Path("r.json").read_text())["format_version"] == 1
    reports.save("r.html", reports.sections(findings, job.gallery))
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed(Path("r.html").read_text("utf-8"))
    assert set(NAMES) <= set(text) and "b" not in dict(tags)
    sources = [value for _, pairs in tags for key, value in pairs if key in ("src", "href")]
    assert len(sources) == 9 and all(source.startswith("data:") for source in sources)


def test_an_interrupted_job_goes_on_where_it_stopped(settings, monkeypatch):
    started, attack = [], workers.audit_part

    def interrupted(ensemble, images, labels, start, **rest):
        started.append(start)
        if started == [0, 20]:
            raise KeyboardInterrupt
        return attack(ensemble, images, labels, start, **rest)

    monkeypatch.setattr(workers, "audit_part", interrupted)
    first, second = Job(settings()), Job(settings())
    first.subject.batch_size = second.subject.batch_size = 40
    with pytest.raises(KeyboardInterrupt):
        first.run()
    assert_exact(second, second.run())
    assert started == [0, 20, 20, 40]
    assert not list(Path(".checkpoints").iterdir())


def test_another_model_or_image_or_setting_is_another_job(settings):
    keys = [Job(settings()).key, Job(settings(epsilon=0.02)).key]
    np.savez("data.npz", images=LEVELS | 1, labels=LABELS)
    keys.append(Job(settings()).key)
    sigmoid(1).save("m.keras")
    assert len({*keys, Job(settings()).key}) == 4


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_test": PIXELS.astype(float), "y_test": np.eye(2)[LABELS], "x_train": [0]},
        {"X": LEVELS.astype(np.float32), "y": LABELS[:, None]},
        {"arr_0": LEVELS, "arr_1": np.array(["ant", "bee"])[LABELS]},
    ],
)
def test_an_archive_as_people_save_it_holds_the_same_images(settings, arrays):
    np.savez_compressed("other.npz", **arrays)
    jobs = Job(settings()), Job(settings(data_path="other.npz"))
    assert len({job.run().settings["images_sha256"] for job in jobs}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_class_names_set_the_order(settings, encoding):
    Path("photos", NAMES[0]).rename("photos/zebra")
    with pytest.raises(ValueError, match=r'near chance.*class_names="zebra, café'):
        Job(settings(data_path="photos"))
    Path("names.txt").write_bytes(f"zebra \r\n{NAMES[1]}\r\n\r\n".encode(encoding))
    job = Job(settings(data_path="photos", class_names="names.txt"))
    assert job.class_names == ["zebra", NAMES[1]] and job.run().clean.value == 1


def test_a_wrong_scale_stops_the_job_and_the_right_one_is_named(settings):
    chain(layers.Rescaling(1 / 255), MODEL).save("m.keras")
    with pytest.raises(ValueError, match=r'near chance.*input_range="0, 255" it is 100'):
        Job(settings())


def test_colours_and_channels_first_reach_the_model_as_it_wants_them(settings):
    keras.Sequential([keras.Input((3, 4, 5)), layers.Permute((2, 3, 1)), MODEL]).save("m.keras")
    np.savez("data.npz", images=LEVELS[..., ::-1], labels=LABELS)
    subject = Job(settings(colours="bgr")).subject
    found = models.logits(subject.model, subject.data.read(range(60)))
    np.testing.assert_allclose(found, models.logits(MODEL, PIXELS), atol=1e-5)


@pytest.mark.parametrize("path", ["code.keras", "code.h5"])
def test_a_model_that_holds_code_is_refused(settings, path):
    chain(layers.Lambda(lambda x: x), MODEL).save(path)
    with pytest.raises(ValueError, match=rf"{path} cannot be loaded.*Lambda"):
        Job(settings(path))


def test_bad_input_is_named(settings):
    good = settings()
    Path("empty.txt").touch()
    Path("cut.keras").write_bytes(Path("m.keras").read_bytes()[:99])
    Path("photos", NAMES[0], "cut.jpg").write_bytes(b"\xff\xd8\xff")
    np.savez("wide.npz", images=LEVELS.repeat(2, axis=2), labels=LABELS)
    np.savez("centred.npz", images=PIXELS - 0.5, labels=LABELS)
    np.savez("pickled.npz", images=LEVELS, labels=LABELS.astype(object))
    for change, cause in [
        ({"model_path": "none.keras"}, "no model at .*none.keras"),
        ({"model_path": "cut.keras"}, "cut.keras cannot be loaded"),
        ({"data_path": "none"}, "no data at .*none"),
        ({"data_path": "photos"}, "cut.jpg"),
        ({"data_path": "wide.npz"}, r"wide.npz.*\(60, 4, 10, 3\).*4, 5, 3"),
        ({"data_path": "centred.npz"}, "centred.npz.*plain pixels"),
        ({"data_path": "pickled.npz"}, "pickled.npz cannot be read"),
        ({"class_names": "a, b, c"}, "3 names.*2 classes"),
        ({"class_names": "empty.txt"}, "empty.txt is empty"),
        ({"mean": "1, 2"}, "mean must be 1 or 3 numbers"),
        ({"epsilon": 8}, "8/255"),
        ({"min_robust_accuracy": 50}, "share from 0 to 1"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            Job(dataclasses.replace(good, **change))
