import nbformat
import pytest
from distributed import LocalCluster
from nbformat.v4 import new_code_cell, new_notebook

from advbook import sweeps

WORK = """
print(n, file=open(f"{log}.{n}", "a"))
print(f"share: {100 / n:.1f}% [1.0%, 99.0%]")
"""


@pytest.fixture
def notebook(tmp_path):
    settings = new_code_cell("n = 1\nlog = ''", metadata={"tags": ["parameters"]})
    kernel = {"name": "python3", "language": "python", "display_name": ""}
    page = new_notebook(cells=[settings, new_code_cell(WORK)], metadata={"kernelspec": kernel})
    nbformat.write(page, tmp_path / "page.ipynb")
    return tmp_path / "page.ipynb"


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


def test_a_misspelt_parameter_runs_nothing(notebook, tmp_path):
    with pytest.raises(ValueError, match="no parameter 'm'"):
        sweeps.run(notebook, {"m": [1]}, tmp_path / "runs")
    assert not (tmp_path / "runs").exists()
