"""Compile a function that is made afresh for each model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Return `tf.function(function)`, without its warning about retracing.

    TensorFlow counts traces by code object, so it takes one trace for each of five models for
    five traces of one function. A partial has no code object, and is counted by itself.
    """
    return tf.function(partial(function), **options)
