"""Download the full data sets and the ImageNet sample into the folder ADVBOOK_DATA."""

import os
import sys
from pathlib import Path

import numpy as np

from advbook import datasets, imagenet
from advbook.storage import replacing


def main() -> None:
    if not (folder := os.environ.get("ADVBOOK_DATA")):
        sys.exit("Set ADVBOOK_DATA to the folder that should hold the data sets.")
    for name in datasets.CLASS_NAMES:
        path = Path(folder).expanduser() / f"{name}.npz"
        arrays = datasets.read_full(name)
        if not path.exists():
            with replacing(path) as partial, partial.open("wb") as file:
                np.savez(file, **arrays)
        print(path)
    print(next(iter(imagenet.paths())).parent)


if __name__ == "__main__":
    main()
