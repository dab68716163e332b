"""Who audits the parts: this process, or the workers of a Dask cluster."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from advbook.evaluation.ensemble import Ensemble
from advbook.evaluation.own.model import open_model
from advbook.evaluation.own.parts import Part, audit_part
from advbook.evaluation.own.subject import scaling_of
from advbook.evaluation.protocol import Setup
from advbook.settings import Settings

_busy = threading.Lock()  # a worker's threads share one ensemble
_ensembles: dict[str, Ensemble] = {}


class Brief(NamedTuple):
    """All that a worker needs, but for the model's file. `first` are the images to probe on."""

    key: str
    settings: Settings
    model_sha256: str
    setup: Setup
    first: np.ndarray
    labels: np.ndarray


class Workers(NamedTuple):
    """`submit(images, labels, start)` returns a function that waits for the part."""

    submit: Callable[[np.ndarray, np.ndarray, int], Callable[[], Part]]
    slots: Callable[[], int]  # how many parts to hand out at once


@contextmanager
def here(brief: Brief, ensemble: Ensemble) -> Iterator[Workers]:
    """Audit one part after the other."""
    audit = partial(audit_part, ensemble, with_files=brief.settings.save_images)
    yield Workers(lambda *part: partial(audit, *part), lambda: 1)


@contextmanager
def on_cluster(brief: Brief) -> Iterator[Workers]:
    """The images travel inside the tasks, so Dask can repeat any task that a lost worker had."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError('A scheduler needs Dask: pip install "advbook[dask]".') from error

    settings = brief.settings
    paths: dict[str, Any] = {
        name: path.resolve()
        for name in ("model_path", "weights")
        if getattr(settings, name) and (path := Path(getattr(settings, name)).expanduser()).exists()
    }
    brief = brief._replace(settings=replace(settings, **paths))
    client = Client(settings.scheduler, set_as_default=False, timeout=10)
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(copy.copy, [brief], pure=False)
        yield Workers(
            lambda *part: client.submit(_work, shared, *part, pure=False).result,
            lambda: 2 * max(len(client.nthreads()), 1),
        )


def _work(shared: list[Brief], images: np.ndarray, labels: np.ndarray, start: int) -> Part:
    (brief,) = shared
    with _busy:
        if brief.key not in _ensembles:
            saved = open_model(brief.settings.model_path, brief.settings.weights)
            if saved.sha256 != brief.model_sha256:
                raise ValueError(f"A worker has another model at {brief.settings.model_path}.")
            model = saved.behind(scaling_of(saved, brief.settings), brief.first)
            _ensembles.clear()
            _ensembles[brief.key] = Ensemble(model, brief.first, brief.labels, brief.setup)
        return audit_part(_ensembles[brief.key], images, labels, start, brief.settings.save_images)
