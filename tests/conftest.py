import os
from pathlib import Path

import pytest
from hypothesis import settings

from advbook import datasets, zoo
from tests.schedule import LONG_PAGES

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.suffix == ".ipynb" and item.path.stem in LONG_PAGES:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("ADVBOOK_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"ADVBOOK_NO_SKIPS is set, and this test skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def needs():
    """Skip the test, by the data set's name, unless that full data set is on this machine."""

    def check(name):
        folder = os.environ.get("ADVBOOK_DATA")
        if not folder or not any(Path(folder).expanduser().glob(f"{name}*")):
            pytest.skip(f"needs the full {name}: set ADVBOOK_DATA and run `make data`")

    return check


@pytest.fixture(scope="session")
def cnn():
    return zoo.load("mnist/cnn")


@pytest.fixture(scope="session")
def digits():
    return datasets.load("mnist", "sample", 64)
