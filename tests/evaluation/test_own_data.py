"""Data as people really save it gives the same images, or a message that names the cause."""

from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from advbook.evaluation.own import Job, Settings, data, listing
from advbook.evaluation.own.archive import Archive
from advbook.evaluation.own.classes import number_classes, read_names
from tests import toys
from tests.evaluation.saved import LABELS, LEVELS, MODEL, NAMES, PIXELS

TRAIN = LEVELS[::-1].copy()


@pytest.mark.parametrize(
    ("arrays", "keys"),
    [
        ({"images": LEVELS, "ground_truth": LABELS, "y_pred": 1 - LABELS}, []),
        ({"data": LEVELS, "labels": LABELS, "ids": np.arange(60)}, []),
        (
            {
                "train_images": TRAIN,
                "train_labels": 1 - LABELS,
                "test_images": LEVELS,
                "test_labels": LABELS,
            },
            [],
        ),
        ({"x": LEVELS.transpose(0, 3, 1, 2), "y": LABELS}, []),
        ({"x": TRAIN, "y": 1 - LABELS, "x_val": LEVELS, "y_val": LABELS}, ["x_val", "y_val"]),
    ],
)
def test_an_archive_is_read_whatever_its_arrays_are_called(arrays, keys, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    archive = Archive(tmp_path / "d.npz", toys.SHAPE, keys)
    np.testing.assert_array_equal(archive.read(range(60)), PIXELS)
    assert archive.classes == LABELS.tolist()


def test_flat_grey_images_are_unfolded(tmp_path):
    np.savez(tmp_path / "d.npz", LEVELS[:, :, :4, 0].reshape(60, 16), np.eye(2)[LABELS])
    for shape in ((4, 4, 1), (None, None, None)):
        found = Archive(tmp_path / "d.npz", shape, []).read(range(60))
        np.testing.assert_array_equal(found, PIXELS[:, :, :4, :1])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": TRAIN, "arr_1": LABELS, "arr_2": LEVELS, "arr_3": LABELS}, "ambiguous.*keys="),
        ({"x": TRAIN, "y": LABELS, "x_val": LEVELS, "y_val": LABELS}, "x_val.*ambiguous"),
        ({"x": LEVELS, "y_pred": LABELS}, "ambiguous"),
        ({"x": LEVELS.reshape(60, -1), "y": LABELS}, "flat.*Only grey"),
        ({"x": LEVELS, "y": np.array(NAMES, object)[LABELS]}, r"pandas.*np.asarray\(y, dtype=str"),
    ],
)
def test_an_archive_that_would_need_a_guess_is_refused(arrays, cause, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        Archive(tmp_path / "d.npz", toys.SHAPE, [])


@pytest.fixture
def two(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("é 1.png", "b,c.JPG"):
        Image.fromarray(LEVELS[0]).save(tmp_path / "in" / name)
    return tmp_path / "list.csv"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('path,label\nin/é 1.png,chât\n"in/b,c.JPG",dog\n', "utf-8"),
        ('in/é 1.png, chât\n"in/b,c.JPG", dog\nin/é 1.png,chât', "utf-8-sig"),
        (
            "Our photos;;\r\n;;\r\nNo;Class Name;File\r\n"
            "1;chât;in\\é 1.png\r\n;;\r\n2;dog;in\\b,c.JPG\r\n",
            "cp1252",
        ),
        ("sep=\t\r\nfile\tanimal\t\r\nin/é 1.png\tchât \t\r\n./in/b,c.JPG\tdog\t\r\n", "utf-16"),
    ],
)
def test_a_csv_is_read_as_spreadsheets_save_it(text, encoding, two):
    two.write_bytes(text.encode(encoding))
    found = listing.of_table(two, [])
    assert (found.names, found.classes) == (["in/é 1.png", "in/b,c.JPG"], ["chât", "dog"])


def test_split_accents_find_their_file_and_no_column_stands_in_for_empty_labels(two):
    two.write_text("path,label,width\nin/e\u0301 1.png,,4\n")
    with pytest.raises(ValueError, match="has no label"):
        listing.of_table(two, [])


def test_a_csvs_numbers_are_class_numbers_and_keys_choose_its_columns(two):
    two.write_text("file;kind;site\nin/é 1.png;10,0;a\nin/b,c.JPG;2;b\n")
    assert listing.of_table(two, ["file", "kind"]).classes == [10, 2]
    with pytest.raises(ValueError, match=r"'kind', 'site'.*ambiguous"):
        listing.of_table(two, [])


@pytest.mark.parametrize(
    ("last", "cause"),
    [("in/gone.png,dog", "no photo"), ('"in/b,c.JPG",', "no label"), ("in/é 1.png,dog", "another")],
)
def test_a_bad_row_is_named_by_its_line(last, cause, two):
    two.write_text(f"path,label\nin/é 1.png,cat\n{last}\n")
    with pytest.raises(ValueError, match=f"line 3.*{cause}"):
        listing.of_table(two, [])


def test_loops_and_thumbnails_add_no_photo_and_heic_is_one(settings):
    first, second = (Path("photos", name) for name in NAMES)
    for link, target in {
        first / "loop": ".",
        first / "up": "../..",
        first / "other": second.absolute(),
    }.items():
        link.symlink_to(target)
    (second / "@eaDir").mkdir()
    Image.fromarray(LEVELS[0]).save(second / "@eaDir" / "small.png")
    Image.fromarray(LEVELS[0]).resize((64, 64)).save(second / "phone.HEIC")
    subject = Job(settings(data_path="photos")).subject
    assert np.bincount(subject.labels).tolist() == (np.bincount(LABELS) + np.array([0, 1])).tolist()
    assert not subject.data.warnings


@given(sizes=st.lists(st.integers(1, 40), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_every_front_of_the_order_gives_each_class_its_share(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    order = data.fair_order(labels, np.random.default_rng(seed))
    assert sorted(order) == list(range(len(labels)))
    taken = np.cumsum(np.eye(len(sizes))[labels[order]], axis=0)
    due = np.outer(np.arange(1, len(labels) + 1), sizes) / len(labels)
    assert np.abs(taken - due).max() <= 1 + len(sizes) * max(sizes) / len(labels)
    assert len(set(labels[order][data.sample(labels[order], len(sizes))])) == len(sizes)


def test_a_rare_class_is_sampled_and_a_constant_model_is_stopped(settings):
    rows = np.r_[np.resize(np.flatnonzero(LABELS == 0), 390), np.flatnonzero(LABELS)[:3]]
    np.savez("rare.npz", images=LEVELS[rows], labels=LABELS[rows])
    rare = settings(data_path="rare.npz", count=20)
    job = Job(rare)
    assert np.bincount(job.subject.labels[job.rows]).tolist() == [20, 1]
    findings = job.run()
    assert findings.robust.count == 20 and findings.by_class[1][1].count == 1
    constant = keras.models.clone_model(MODEL)
    constant.set_weights([np.zeros((60, 2)), np.array([1.0, 0.0])])
    constant.save("m.keras")
    with pytest.raises(ValueError, match="always gives one answer"):
        Job(rare)


def test_an_image_is_the_same_image_in_a_photo_and_in_an_archive(settings):
    photos, arrays = (Job(settings(data_path=p)).subject.digests() for p in ("photos", "data.npz"))
    assert set(photos) == set(arrays) and len(set(arrays)) == 60


def test_a_numbered_list_of_classes_is_read_in_the_numbers_order(tmp_path):
    for text, names in {
        "0 cardboard\n1 glass jar\n": ["cardboard", "glass jar"],
        "2: b\n1: a": ["a", "b"],
        "30 km/h\n50 km/h": ["30 km/h", "50 km/h"],
    }.items():
        (tmp_path / "n.txt").write_text(text)
        assert read_names(str(tmp_path / "n.txt")) == names


def test_some_of_a_models_classes_are_found_by_synonym_or_number():
    names = ["tench, Tinca tinca", "crane", "Labrador retriever", "crane"]
    assert number_classes(["labrador_retriever", "tench"], names, 4)[1].tolist() == [2, 0]
    assert number_classes(["3", "0"], names, 4)[1].tolist() == [3, 0]
    assert number_classes([1, 2], ["2", "1"], 2)[1].tolist() == [1, 0]
    with pytest.raises(ValueError, match="outputs 1, 3"):
        number_classes(["crane"], names, 4)


def test_settings_are_read_as_people_type_them_and_checked_at_once():
    typed = Settings("m", "d", "8/255", norm="Linf", steps="1e2", effort="Quick", image_size="8x9")
    assert (typed.epsilon, typed.norm, typed.steps, typed.effort) == (8 / 255, "linf", 100, "quick")
    assert typed.size == (8, 9)
    for change, cause in [
        ({"steps": "1.5"}, "whole number"),
        ({"image_size": 2000}, "limit of 1,048,576"),
        ({"min_robust_accuracy": ""}, "must be a number"),
        ({"model_path": " "}, "model_path is empty"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Settings(**{"model_path": "m", "data_path": "d", "epsilon": 0.1} | change)
