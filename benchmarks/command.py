"""The time and memory of `advbook audit`, as the photos grow in number and in size."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from benchmarks.tables import publish, versions

# The number of photos, their size on disk, and the side that the model takes.
JOBS = [
    (40, (640, 480), 224),
    (400, (640, 480), 224),
    (40, (4000, 3000), 224),
    (4, (1024, 1024), 1024),
]


def write_job(folder: Path, count: int, size: tuple[int, int], side: int) -> None:
    """Save a model that tells red from blue, and photos of which half are close."""
    stack = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((side, side, 3)), *stack])
    model.set_weights([np.array([[20, 0], [0, 0], [0, 20]]), np.zeros(2)])
    model.save(folder / "model.keras")
    rng = np.random.default_rng(0)
    for number in range(count):
        levels = rng.integers(60, 160, (12, 16, 1), np.uint8).repeat(3, axis=2)
        levels[..., 2 * (number % 2)] += 4 if number % 4 < 2 else 40
        path = folder / "photos" / str(number % 2) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels).resize(size).save(path)


def measure(count: int, size: tuple[int, int], side: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        write_job(Path(scratch), count, size, side)
        command = [
            "-m",
            "advbook",
            "audit",
            "model.keras",
            "photos",
            "--epsilon",
            "4/255",
            "--effort",
            "quick",
        ]
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *command], cwd=scratch, stderr=subprocess.PIPE, text=True
        )
        assert process.stderr is not None
        (estimate,) = [time.perf_counter() for line in process.stderr if "Expect" in line]
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
    return {
        "Photos": f"{count} of {size[0]} × {size[1]}",
        "Model's side": str(side),
        "Seconds to the estimate": f"{estimate - started:.0f}",
        "CPU seconds": f"{usage.ru_utime + usage.ru_stime:.0f}",
        "Peak memory, GB": f"{usage.ru_maxrss / 2**20:.1f}",
    }


if __name__ == "__main__":
    publish("command", [measure(*job) for job in JOBS], versions("tensorflow"))
