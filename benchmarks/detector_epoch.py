"""One training epoch beside alibi-detect's, with the same networks, images and batch size.

Usage: python -m benchmarks.detector_epoch PYTHON_OF_ALIBI_DETECT [COUNT]
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from advbook import datasets, zoo
from advbook.detectors import AdversarialVAE
from benchmarks.tables import publish

BATCH_SIZE = 64


def main(peer_python: str, count: int | None) -> None:
    images, _ = datasets.load("mnist", "train", count)
    detector = AdversarialVAE(zoo.load("mnist/cnn"))
    weights = {
        "classifier": detector.classifier.get_weights(),
        "encoder": detector.vae.encoder.get_weights()[:-2],  # the peer has no variance head
        "decoder": detector.vae.decoder.get_weights(),
    }
    arrays = {f"{name}{i}": w for name, values in weights.items() for i, w in enumerate(values)}

    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "inputs.npz", images=images, **arrays)
        command = [peer_python, Path(__file__).with_name("alibi_epoch.py"), path, str(BATCH_SIZE)]
        # The Makefile turns oneDNN on. The peer runs as installed, and then with it too.
        plain = {key: value for key, value in os.environ.items() if key != "TF_ENABLE_ONEDNN_OPTS"}
        for name, environment in {"as installed": plain, "with oneDNN": os.environ}.items():
            output = subprocess.check_output(command, env=environment, text=True)
            seconds[f"alibi-detect, {name}"] = float(output.split()[-1])
    started = time.perf_counter()
    detector.fit(images, epochs=1, batch_size=BATCH_SIZE)
    seconds["advbook"] = time.perf_counter() - started

    rows = [
        {
            f"One epoch of {len(images):,} images": name,
            "Seconds": f"{value:.0f}",
            "Times as long as advbook": f"{value / seconds['advbook']:.1f}",
        }
        for name, value in seconds.items()
    ]
    publish("detector_epoch", rows, f"TensorFlow {version('tensorflow')} for advbook")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else None)
