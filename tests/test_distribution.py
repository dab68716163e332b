import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from scripts import repository

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_holds_the_data_and_works_from_another_directory(tmp_path):
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        packed = {name for name in archive.namelist() if name.startswith("advbook/data/")}
    files = (path for path in (ROOT / "data").rglob("*") if path.is_file())
    assert packed == {f"advbook/{path.relative_to(ROOT).as_posix()}" for path in files}

    code = (
        "from advbook import datasets, storage, zoo; print(storage.DATA);"
        "images, _ = datasets.load('mnist', 'sample', 100);"
        "print(zoo.load('mnist/vae-detector').predict(images).sum())"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "ADVBOOK_DATA": ""}
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    folder, flagged = output.splitlines()
    assert Path(folder) == (tmp_path / "site" / "advbook" / "data").resolve()
    assert int(flagged) < 15


@pytest.fixture
def fork(tmp_path):
    shutil.copytree(ROOT / "book", tmp_path / "book")
    for name in ("_config.yml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def test_one_command_moves_every_copy_of_the_address(fork):
    repository.change("https://github.com/some-one/my.book.git", fork)
    assert repository.address(fork) == "https://github.com/some-one/my.book"
    text = "".join(p.read_text() for p in fork.rglob("*") if p.suffix in (".md", ".ipynb", ".yml"))
    assert set(re.findall(r"(?:git\+|git clone )(https:[\w./-]+)", text)) == {
        repository.address(fork)
    }


@pytest.mark.parametrize(
    "url", ["", "you/advbook", "https://github.com/a/b; ls", 'https://github.com/a/b"']
)
def test_an_address_that_needs_quoting_is_refused(fork, url):
    with pytest.raises(ValueError, match="must look like"):
        repository.change(url, fork)
    assert repository.address(fork) == repository.address()


def test_the_licence_of_mnist_ships_with_its_sample():
    assert re.search(r"\*\*MNIST\*\*[^*]*CC BY-SA 3\.0", (ROOT / "data" / "README.md").read_text())
