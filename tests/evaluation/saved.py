"""A linear classifier and its images, on disk. Its robust accuracy is known exactly."""

from pathlib import Path

import numpy as np
from PIL import Image

from advbook.evaluation.own import Settings
from tests import toys

MODEL, WEIGHTS, BIASES = toys.linear(2)
LEVELS = np.round(255 * toys.grey_images(60)).astype(np.uint8)
PIXELS = LEVELS / np.float32(255)
LABELS = (PIXELS.reshape(60, -1) @ WEIGHTS + BIASES).argmax(axis=1)
DISTANCES = toys.nearest(WEIGHTS, BIASES, PIXELS, "linf")
NAMES = ["<img src=x onerror=alert(1)>", "café $a$ & b"]
NORMAL = WEIGHTS[:, 1:] - WEIGHTS[:, :1], BIASES[1:] - BIASES[:1]


def write_files():
    """Fill the working directory, and return a function that makes settings for its files."""
    MODEL.save("m.keras")
    np.savez("data.npz", images=LEVELS, labels=LABELS)
    for row, (levels, label) in enumerate(zip(LEVELS, LABELS, strict=True)):
        Path("photos", NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels).save(f"photos/{NAMES[label]}/<b>{row}.PNG")

    def make(model_path="m.keras", data_path="data.npz", **changes):
        return Settings(
            model_path, data_path, **{"epsilon": 0.01, "steps": 5, "queries": 5} | changes
        )

    return make
