import pytest

from tests.evaluation import saved


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved.write_files()
