import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from advbook.storage import load_arrays, replacing, save_arrays


@given(arrays(np.float32, array_shapes(min_dims=0)))
def test_arrays_come_back_exactly(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("arrays") / "é.safetensors"
    save_arrays(path, [array, array.T], {"note": 1}, kind="test", version=1)
    (plain, transposed), header = load_arrays(path, kind="test", version=1)
    np.testing.assert_array_equal(plain, array, strict=True)
    np.testing.assert_array_equal(transposed, array.T, strict=True)
    assert header["note"] == 1


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("half of the n")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_other_kinds_newer_versions_and_cut_files_are_refused(tmp_path):
    path = tmp_path / "weights"
    save_arrays(path, [np.ones(99)], {}, kind="detector", version=2)
    with pytest.raises(ValueError, match="not an advbook classifier"):
        load_arrays(path, kind="classifier", version=2)
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        load_arrays(path, kind="detector", version=1)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="weights is damaged"):
        load_arrays(path, kind="detector", version=2)


def test_a_file_whose_tail_is_zeros_is_refused(tmp_path):
    path = tmp_path / "weights"
    save_arrays(path, [np.ones(99), np.ones(9, np.float32)], {}, kind="detector", version=1)
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match=r"weights is damaged.*SHA-256"):
        load_arrays(path, kind="detector", version=1)


def test_loading_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "trap").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="not an advbook detector"):
        load_arrays(tmp_path / "trap", kind="detector", version=1)
    assert not (tmp_path / "sprung").exists()
