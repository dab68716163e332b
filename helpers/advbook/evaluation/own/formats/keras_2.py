"""Keras 2, through tf-keras. That runs whatever a file names, so only known names may pass."""

import inspect
import re
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras

from advbook.evaluation.own.formats.keras_file import ALIASES, EXPORT, parts

_PUBLIC = {
    name: member
    for module in (
        *(tf_keras.layers, tf_keras.activations, tf_keras.mixed_precision),
        *(tf_keras.initializers, tf_keras.regularizers, tf_keras.constraints),
        *(tf_keras.losses, tf_keras.metrics, tf_keras.optimizers, tf_keras.optimizers.schedules),
    )
    for name, member in vars(module).items()
}
_READ_FILES = {"IntegerLookup", "StringLookup", "TextVectorization"}
_CLASSES = {
    *(name for name, member in _PUBLIC.items() if inspect.isclass(member)),
    *("Functional", "Model", "Sequential", "RandomHeight", "RandomWidth", "TensorShape"),
    *("__ellipsis__", "__numpy__", "__tensor__", "__tuple__"),
} - {"Lambda", *_READ_FILES}
_FUNCTIONS = {
    *(name for name, member in _PUBLIC.items() if inspect.isfunction(member)),
    *ALIASES,
} - {"deserialize", "get", "serialize"}
_MODULES = re.compile(r"(tf_)?keras(\.\w+)*|builtins|tensorflow\.python\.ops\.(gen_)?nn_ops")
# Arithmetic on tensors, as from preprocess_input, is saved as the name of a TensorFlow function,
# or before TensorFlow 2.4 as that of an operation. Others could read or write files.
_ARITHMETIC = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg)\.\w+|__operators__\.(add|getitem)|cast|clip_by_value|concat"
    r"|expand_dims|identity|pad|reshape|shape|split|squeeze|stack|stop_gradient|tile|transpose"
    r"|image\.(central_crop|grayscale_to_rgb|per_image_standardization|resize|rgb_to_grayscale))"
    r"|Add|AddV2|BiasAdd|Cast|ConcatV2|Mean|Mul|RealDiv|Relu6?|Reshape|StridedSlice|Sub|Transpose"
)


def require_plain(config: Any) -> None:
    """Raise unless a configuration names only Keras's own classes, and arithmetic."""
    for part in parts(config):
        if name := _unknown(part):
            raise ValueError(
                f"Keras 2 wrote it with {name}, which is not one of its plain layers or "
                f"functions, and is not run. {EXPORT}"
            )


def load(file: Path) -> Any:
    aliases = {alias: getattr(tf.nn, name) for alias, name in ALIASES.items()}
    return tf_keras.models.load_model(str(file), aliases, compile=False)


def _unknown(part: dict[str, Any]) -> str | None:
    if "class_name" not in part:
        return None
    kind, config, module = str(part["class_name"]), part.get("config"), part.get("module")
    settings = config if isinstance(config, dict) else {}
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        name = str(settings.get("function"))
        known = bool(_ARITHMETIC.fullmatch(name))
    elif kind == "TensorFlowOpLayer":
        name = str(next(parts(settings.get("node_def")), {}).get("op"))
        known = bool(_ARITHMETIC.fullmatch(name))
    elif kind == "function":
        name = str(config)
        known = name in _FUNCTIONS
    else:
        name, known = kind, kind in _CLASSES
    if module and not _MODULES.fullmatch(str(module)):
        return f"{module}.{name}"
    return None if known else name
