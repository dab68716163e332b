"""What a classifier is trained to minimise. Each objective gives one loss per image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from advbook.inputs import as_count, as_epsilon, as_number, as_share
from advbook.models import Logits, ibp
from advbook.training.fitting import Step


def cross_entropy(targets: Any, logits: Any) -> Any:
    """Return the loss of each image, for targets that are probabilities over the classes."""
    return -ops.sum(targets * ops.log_softmax(logits), axis=1)


def input_gradient(losses: Callable[[Any], Any], images: Any) -> Any:
    """Return the gradient of each image's loss. Keras before 3.16 has no call for this."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(lambda pixels: ops.sum(losses(pixels)))(images)
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        values = losses(images)
    return tape.gradient(values, images)


def _against(targets: Any, logits: Any) -> Any:
    """Return a loss with cross-entropy's direction, also where that underflows."""
    others = ops.logsumexp(ops.where(targets > 0, -1e30, logits), axis=1)
    return others - ops.sum(targets * logits, axis=1)


def _ramp(step: Step, share: float) -> Any:
    """Rise from 0 to 1 over the first `share` of training."""
    return ops.minimum(step.progress / share, 1.0) if share else 1.0


@dataclass(frozen=True)
class CrossEntropy:
    """Ordinary training. A `temperature` divides the logits, in training only."""

    temperature: float = 1.0

    def __post_init__(self) -> None:
        as_number("temperature", self.temperature, positive=True)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        return cross_entropy(targets, model(images, training=True) / self.temperature)


@dataclass(frozen=True)
class LabelSmoothing:
    """Aim at 1 - `smoothing` for the true class, and share the rest among the others."""

    smoothing: float = 0.1

    def __post_init__(self) -> None:
        as_share("smoothing", self.smoothing)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        others = (1 - targets) / (model.classes - 1)
        soft = (1 - self.smoothing) * targets + self.smoothing * others
        return cross_entropy(soft, model(images, training=True))


@dataclass(frozen=True)
class Mixup:
    """Train on blends of two images and of their labels, with a Beta(alpha, alpha) weight."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        as_number("alpha", self.alpha, positive=True)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        shape, alpha = (ops.shape(images)[0], 1), float(self.alpha)
        weight = keras.random.beta(shape, alpha, alpha, seed=step.randomness)

        def blend(values: Any, weight: Any) -> Any:  # a batch is shuffled, so neighbours will do
            return weight * values + (1 - weight) * ops.roll(values, 1, axis=0)

        logits = model(blend(images, weight[:, :, None, None]), training=True)
        return cross_entropy(blend(targets, weight), logits)


@dataclass(frozen=True)
class GradientPenalty:
    """Add `weight` times the squared L2 length of each image's own input gradient."""

    weight: float = 10.0

    def __post_init__(self) -> None:
        as_number("weight", self.weight)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        gradient = input_gradient(lambda pixels: cross_entropy(targets, model(pixels)), images)
        penalty = ops.sum(ops.square(gradient), axis=(1, 2, 3))
        return cross_entropy(targets, model(images, training=True)) + self.weight * penalty


@dataclass(frozen=True)
class GaussianNoise:
    """Train on images with unclipped noise of deviation `sigma`, for randomized smoothing."""

    sigma: float

    def __post_init__(self) -> None:
        as_number("sigma", self.sigma)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        noise = keras.random.normal(ops.shape(images), stddev=self.sigma, seed=step.randomness)
        return cross_entropy(targets, model(images + noise, training=True))


@dataclass(frozen=True)
class Adversarial:
    """Train on L-infinity examples that are made afresh for each batch.

    The defaults are PGD training. BIM training has `random_start=False`, and FGSM training has
    `steps=1` as well. Fast FGSM has `steps=1`, the random start, and a step of 1.25 * epsilon.

    Args:
        step_size: By default 2.5 * epsilon / steps, and at most `epsilon`.
        clean_weight: The share of the loss that is taken on the clean images.
        ramp: The share of training over which the budget grows from 0 to `epsilon`.
    """

    epsilon: float
    steps: int = 8
    step_size: float | None = None
    random_start: bool = True
    clean_weight: float = 0.0
    ramp: float = 0.0

    def __post_init__(self) -> None:
        as_epsilon(self.epsilon, "linf")
        as_count("steps", self.steps)
        as_share("clean_weight", self.clean_weight)
        as_share("ramp", self.ramp)
        if self.step_size is not None:
            as_number("step_size", self.step_size, positive=True)

    def examples(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        """Run the attack. `attacks.pgd` cannot serve here, since it is tied to TensorFlow."""
        scale = _ramp(step, self.ramp)
        epsilon = scale * self.epsilon
        stride = scale * (self.step_size or self.epsilon * min(2.5 / self.steps, 1))
        low, high = ops.maximum(images - epsilon, 0.0), ops.minimum(images + epsilon, 1.0)
        if self.random_start:
            noise = keras.random.uniform(ops.shape(images), -1, 1, seed=step.randomness)
            images = ops.minimum(ops.maximum(images + epsilon * noise, low), high)

        for _ in range(self.steps):
            gradient = input_gradient(lambda pixels: _against(targets, model(pixels)), images)
            moved = images + stride * ops.sign(gradient)
            images = ops.stop_gradient(ops.minimum(ops.maximum(moved, low), high))
        return images

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        examples = self.examples(model, images, targets, step)
        loss = cross_entropy(targets, model(examples, training=True))
        if not self.clean_weight:
            return loss
        clean = cross_entropy(targets, model(images, training=True))
        return self.clean_weight * clean + (1 - self.clean_weight) * loss


@dataclass(frozen=True)
class RandomFGSM:
    """FGSM training as Kurakin et al. do it: half of the images, each with a budget of its own.

    A budget is the size of a normal draw with deviation `sigma`, cut off at twice that. The step
    leaves the predicted class, so that it cannot leak the label. An attacked image counts `weight`
    times as much as a clean one.
    """

    sigma: float
    weight: float = 0.3

    def __post_init__(self) -> None:
        as_epsilon(self.sigma, "linf")
        as_number("weight", self.weight)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        def loss(pixels: Any) -> Any:
            logits = model(pixels)
            return _against(ops.one_hot(ops.argmax(logits, axis=1), model.classes), logits)

        count = ops.shape(images)[0]
        attacked = ops.cast(ops.arange(count) % 2, "float32")
        draws = keras.random.truncated_normal((count,), stddev=self.sigma, seed=step.randomness)
        budgets = (attacked * ops.abs(draws))[:, None, None, None]
        images = ops.clip(images + budgets * ops.sign(input_gradient(loss, images)), 0, 1)
        losses = cross_entropy(targets, model(ops.stop_gradient(images), training=True))
        return losses * (1 + (self.weight - 1) * attacked) * 2 / (1 + self.weight)


@dataclass(frozen=True)
class IntervalBounds:
    """Train on the worst logits that interval bounds allow within an L-infinity `epsilon`.

    Over the first `ramp` of training the budget grows from 0, and the clean images' share of the
    loss falls from 1 to `clean_weight`.
    """

    epsilon: float
    clean_weight: float = 0.0
    ramp: float = 0.4

    def __post_init__(self) -> None:
        as_epsilon(self.epsilon, "linf")
        as_share("clean_weight", self.clean_weight)
        as_share("ramp", self.ramp)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        scale = _ramp(step, self.ramp)
        margins = ibp.worst_margins(model.model, images, targets, scale * self.epsilon)
        weight = scale * (1 - self.clean_weight)
        clean = cross_entropy(targets, model(images, training=True))
        return weight * cross_entropy(targets, -margins) + (1 - weight) * clean


Objective = Callable[[Logits, Any, Any, Step], Any]


@dataclass(frozen=True)
class Augmented:
    """Another objective, on images that are mirrored half the time and moved by up to `shift`."""

    objective: Objective
    shift: int = 4

    def __post_init__(self) -> None:
        as_count("shift", self.shift, minimum=0)

    def __call__(self, model: Logits, images: Any, targets: Any, step: Step) -> Any:
        count = ops.shape(images)[0]
        mirrored = keras.random.uniform((count, 1, 1, 1), seed=step.randomness) < 0.5
        images = ops.where(mirrored, ops.flip(images, axis=2), images)
        for size, pattern in zip(
            images.shape[1:3], ("nab,nbwc->nawc", "nab,nhbc->nhac"), strict=True
        ):
            moves = keras.random.randint(
                (count, 1), -self.shift, self.shift + 1, seed=step.randomness
            )
            sources = ops.clip(ops.arange(size) + moves, 0, size - 1)  # the border is repeated
            images = ops.einsum(pattern, ops.one_hot(sources, size), images)
        return self.objective(model, images, targets, step)
