from unittest.mock import Mock

import nbformat
import pytest
from distributed import LocalCluster
from nbformat.v4 import new_code_cell, new_notebook

from advbook import sweeps

WORK = """
print(n, file=open(f"{log}.{n}", "a"))
print(f"share: {100 / n:.1f}% [1.0%, 99.0%]")
"""


def write_page(path, settings, work):
    first = new_code_cell(settings, metadata={"tags": ["parameters"]})
    kernel = {"name": "python3", "language": "python", "display_name": ""}
    page = new_notebook(cells=[first, new_code_cell(work)], metadata={"kernelspec": kernel})
    nbformat.write(page, path)
    return path


@pytest.fixture
def notebook(tmp_path):
    return write_page(tmp_path / "page.ipynb", "n = 1\nlog = ''", WORK)


def test_two_workers_and_then_this_machine_repeat_only_what_failed(notebook, tmp_path):
    grid = {"n": [2, 0, 4], "log": [tmp_path / "log"]}
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster:
        first = sweeps.run(notebook, grid, tmp_path / "runs", address=cluster.scheduler_address)
    assert first["value"].fillna(-1).tolist() == [0.5, -1, 0.25]
    assert first.loc[0, ["measure", "low", "high", "error"]].tolist() == ["share", 0.01, 0.99, ""]
    assert first["error"][1].startswith("ZeroDivisionError")
    assert all((tmp_path / "runs" / name).exists() for name in first["notebook"])

    assert sweeps.run(notebook, grid, tmp_path / "runs").equals(first)
    runs = [len((tmp_path / f"log.{n}").read_text().split()) for n in grid["n"]]
    assert runs == [1, 2, 1]


def test_a_run_is_repeated_when_a_file_that_it_names_changes(notebook, tmp_path):
    for weights in ("old", "old", "newer"):
        if weights != "old" or not (tmp_path / "log").exists():
            (tmp_path / "log").write_text(weights)
        sweeps.run(notebook, {"log": [tmp_path / "log"]}, tmp_path / "runs")
    assert (tmp_path / "log.1").read_text().split() == ["1", "1"]


@pytest.mark.parametrize(
    ("settings", "grid", "runs"),
    [
        ("file = 'a=#1'", {}, 2),
        ("%matplotlib inline\nfile: Path = Path(\n    'a=#1'\n)", {}, 2),
        ("file = []", {"file": [["b", "a=#1"]]}, 2),
        ("file: str = 'a.txt'", {"file": ["b"]}, 1),
    ],
)
def test_a_default_names_a_file_too_unless_the_grid_replaces_it(
    settings, grid, runs, tmp_path, monkeypatch
):
    execute = Mock(side_effect=lambda source, parameters: (source, ""))
    monkeypatch.setattr(sweeps, "_execute", execute)
    monkeypatch.chdir(tmp_path)
    page = write_page(tmp_path / "page.ipynb", f"n = 1\n{settings}", "pass")
    for weights in ("old", "newer"):
        for name in ("a=#1", "a.txt"):
            (tmp_path / name).write_text(weights)
        for _ in range(2):
            sweeps.run(page, {"n": [1]} | grid, "runs")
    assert execute.call_count == runs


def test_rates_come_as_data_or_as_text_and_overwrite_no_parameter(tmp_path):
    work = """
from advbook.evaluation.intervals import Estimate
Estimate(1 / 3, 1 / 7, 0.5, 9).record("right [top-1]")
Estimate(float("nan"), 0, 1, 0).record("share")
print("share: 50.0% [1.0%, 99.0%]")
"""
    page = write_page(tmp_path / "page.ipynb", "low = 0\nerror = 0", work)
    table = sweeps.run(page, {"low": [7], "error": [8]}, tmp_path / "runs")
    assert table.drop(columns="notebook").fillna(-1).to_dict("list") == {
        "param_low": [7, 7, 7],
        "param_error": [8, 8, 8],
        "measure": ["right [top-1]", "share", "share (2)"],
        "value": [1 / 3, -1, 0.5],
        "low": [1 / 7, -1, 0.01],
        "high": [0.5, -1, 0.99],
        "error": ["", "", ""],
    }


def test_a_misspelt_parameter_runs_nothing(notebook, tmp_path):
    with pytest.raises(ValueError, match="no parameter 'm'"):
        sweeps.run(notebook, {"m": [1]}, tmp_path / "runs")
    assert not (tmp_path / "runs").exists()
