"""Time and peak memory with ten times the images. Each attack gets a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np

from advbook import attacks, datasets, zoo
from benchmarks.tables import publish

COUNT = 128
ATTACKS: dict[str, dict[str, Any]] = {
    "pgd": {"epsilon": 0.1, "steps": 20},
    "apgd": {"epsilon": 0.1, "steps": 20},
    "deepfool": {},
    "carlini_wagner": {"steps": 15, "search_steps": 2},
    "jsma": {},
    "square": {"epsilon": 0.1, "queries": 50},
    "hop_skip_jump": {"queries": 100},
}


def measure(name: str) -> dict[str, str]:
    model, (images, labels) = zoo.load("mnist/cnn"), datasets.load("mnist", "sample", COUNT)
    seconds, peaks = [], []
    for copies in (1, 1, 10):  # the first pays for tracing; copies keep the difficulty the same
        started = time.perf_counter()
        batch = np.tile(images, (copies, 1, 1, 1)), np.tile(labels, copies)
        getattr(attacks, name)(model, *batch, **ATTACKS[name])
        seconds.append(time.perf_counter() - started)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return {
        "Attack": f"`{name}`",
        "Time": f"× {seconds[2] / seconds[1]:.1f}",
        "Peak memory": f"× {peaks[2] / peaks[1]:.2f}",
    }


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        publish("scaling", list(pool.map(measure, ATTACKS)), f"TensorFlow {version('tensorflow')}")
