"""A model under attack. Its logits and gradients are for searching, and `predict` for judging."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from advbook.tracing import compiled
from advbook.victims.adapter import Classifier, Function, KerasAdapter
from advbook.victims.bridge import BridgedAdapter
from advbook.victims.numpy_function import NumPyAdapter
from advbook.victims.outputs import Logits
from advbook.victims.scores import Form, checked

# (logits, labels, ...) -> one value for each image
Loss = Callable[..., tf.Tensor]
# For some losses, a NumPy function that gives the value and its gradient by the logits.
IN_NUMPY: dict[Loss, Callable[..., tuple[np.ndarray, np.ndarray]]] = {}
_LARGEST = 1e30  # stands for infinity in logits, so that their differences are numbers
_KEPT = 8  # Keras models whose compiled functions are kept
_kept: dict[tuple[keras.Model, tuple[int, ...]], "Victim"] = {}


class Victim:
    """Takes and returns NumPy arrays. Each function is traced on first use, for any batch size.

    Called on a tensor, it is itself a classifier that returns logits.

    Attributes:
        view: The untouched model.
        traced: A trace of the model does what the model does. If not, it is run step by step.
        black_box: Gradients are estimated by finite differences, at thousands of queries each.
    """

    def __init__(
        self, model: Classifier, examples: np.ndarray, batch_size: int | None = None
    ) -> None:
        self.image_shape = examples.shape[1:]
        self.view = self._search = Logits(model, self.image_shape, examples, batch_size)
        self.classes, self._compiled = self.view.classes, dict[Any, Any]()
        self.traced = isinstance(self.view.adapter, KerasAdapter)
        if self.traced and self.classes and not self._traces_truly():
            self.traced = False
        untraced = self.classes and not self.traced and not self.view.adapter.black_box
        if untraced and not self._has_gradient():  # it leaves its framework on the way
            self._search = Logits(NumPyAdapter(self._answer, batch_size), self.image_shape)
        self.black_box = self._search.adapter.black_box

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.convert_to_tensor(images)
        return _bounded(tf.ensure_shape(self._search(images), (None, self.classes)))

    def predict(self, images: np.ndarray, batch_size: int | None = None) -> np.ndarray:
        """Return the classes that the untouched model gives."""
        return self.view.predict(images, batch_size)

    def logits(self, images: np.ndarray) -> np.ndarray:
        if isinstance(self._search.adapter, KerasAdapter):
            return checked(self._run("logits", self, images).numpy())
        return self._answer(images)

    def value(
        self, loss: Loss, images: np.ndarray, *labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits, and `loss(logits, *labels)`."""
        logits = self.logits(images)
        return logits, self._compile(("value", loss), loss, logits, *labels).numpy()

    def value_and_gradient(
        self, loss: Loss, images: np.ndarray, *labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the logits, `loss(logits, *labels)` and its gradient, from one pass each way."""

        def trace(to_logits: Function, start: tf.Tensor, *labels: tf.Tensor) -> tuple[Any, ...]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(start)
                logits = to_logits(start)
                value = loss(logits, *labels)
            return logits, value, _finite(tape.gradient(value, start), start)

        key, adapter = (loss, len(labels)), self._search.adapter
        if not isinstance(adapter, BridgedAdapter):
            logits, value, gradient = self._run(key, partial(trace, self), images, *labels)
            return checked(logits.numpy()), value.numpy(), gradient.numpy()

        outputs, backward = adapter.forward(images)
        if loss in IN_NUMPY and self._search.form is Form.LOGITS:
            logits = checked(outputs.astype(np.float32).clip(-_LARGEST, _LARGEST))
            value, upstream = IN_NUMPY[loss](logits, *labels)
        else:  # at least the loss can be compiled
            head = partial(trace, lambda rows: _bounded(self._search.form.logits(rows, ops)))
            parts = self._compile(key, head, outputs.astype(np.float32), *labels)
            logits, value, upstream = (part.numpy() for part in parts)
        gradient = backward(upstream)
        if not np.isfinite(gradient).all():
            gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        return checked(logits), value, gradient

    def jacobian(self, images: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradients of several weighted sums of logits, from one forward pass.

        `weights` has shape (count, sums, classes), and the result (count, sums, *image_shape).
        """

        def trace(images: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(images)
                logits = self(images)
            gradients = [tape.gradient(logits, images, row) for row in tf.unstack(weights, axis=1)]
            return tf.stack([_finite(gradient, images) for gradient in gradients], axis=1)

        return self._run(weights.shape[1], trace, images, weights.astype(np.float32)).numpy()

    def uncached(self) -> "Victim":
        """Return a copy for a caller's own loss, whose trace must not outlive the attack."""
        twin = copy.copy(self)
        twin._compiled = {}
        return twin

    @cached_property
    def unsaturated(self) -> "Victim":
        """This victim, with the logits behind its softmax or sigmoid if they can be found."""
        from advbook.victims.stand_ins import logits_behind

        return logits_behind(self) if self.view.from_logarithms else self

    def _answer(self, images: np.ndarray) -> np.ndarray:
        logits = self.view.form.logits(self.view.answers(images))
        return logits.astype(np.float32).clip(-_LARGEST, _LARGEST)

    def _traces_truly(self) -> bool:
        """Say whether the model can be traced, and without freezing any random draw."""
        probe = self.view.probe
        try:
            traced = [self.logits(probe) for _ in range(2)]
        except Exception:  # it reads its tensors' values, or their batch size
            return False
        return varies(traced) or not varies([self._answer(probe) for _ in range(6)])

    def _has_gradient(self) -> bool:
        images = tf.constant(self.view.probe)
        try:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(images)
                logits = self(images)
            return tape.gradient(logits, images) is not None
        except (LookupError, RuntimeError):  # TensorFlow's and PyTorch's way to say so
            return False

    def _run(self, key: Any, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        if self.traced:
            return self._compile(key, function, *arrays)
        return function(*map(tf.convert_to_tensor, arrays))

    def _compile(self, key: Any, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        if key not in self._compiled:
            specs = [tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in arrays]
            self._compiled[key] = compiled(function, autograph=False).get_concrete_function(*specs)
        return self._compiled[key](*map(tf.convert_to_tensor, arrays))


def as_victim(model: Classifier, images: np.ndarray, batch_size: int | None = None) -> Victim:
    """Return the victim of a model that takes images like these."""
    if isinstance(model, Victim):
        return model
    if not isinstance(model, keras.Model):
        # A trace follows a Keras model's weights, but would freeze what a function closes over.
        return Victim(model, images, batch_size)
    key = model, images.shape[1:]
    _kept[key] = _kept.pop(key) if key in _kept else Victim(model, images, batch_size)
    if len(_kept) > _KEPT:
        del _kept[next(iter(_kept))]
    return _kept[key]


def varies(runs: list[np.ndarray]) -> bool:
    """Say whether a model's outputs for the same images differ by more than rounding."""
    values = np.array(runs, float).clip(-_LARGEST, _LARGEST)
    sizes = np.abs(values).max(axis=0) + np.median(np.abs(values.max(axis=2)))
    return bool((np.ptp(values, axis=0) > 1e-4 * sizes).any())


def _bounded(logits: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(logits, -_LARGEST, _LARGEST)


def _finite(gradient: tf.Tensor | None, images: tf.Tensor) -> tf.Tensor:
    """Return the gradient, with zeros where it is NaN, infinite or missing."""
    if gradient is None:
        return tf.zeros_like(images)
    return tf.where(tf.math.is_finite(gradient), gradient, 0.0)
