"""Attack, detect and defend image classifiers.

Images are float32 in [0, 1], channels last, and `epsilon` is in the same units.
"""

import os
from importlib.metadata import version

__version__ = version("advbook")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # C++ logs only; errors still raise
# Take a GPU's memory as it is needed, and not all at once, so that two pages can share one.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the same, for JAX
