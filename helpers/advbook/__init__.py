"""Attack, detect and defend image classifiers.

Images are float32 in [0, 1], channels last, and `epsilon` is in the same units.
"""

import os
from importlib.metadata import version

__version__ = version("advbook")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # C++ logs only; errors still raise
