"""Attack, detect and defend image classifiers.

Images are float32 in [0, 1], channels last, and `epsilon` is in the same units.
"""

import os
from importlib.metadata import version

__version__ = version("advbook")

# TensorFlow reads these when it is first imported. It leaves oneDNN off on older CPUs, where
# it still makes these convolutions much faster.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # C++ logs only; errors still raise
