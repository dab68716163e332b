"""The one training loop. A run that is interrupted and resumed ends with the same weights."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from advbook.batching import batches
from advbook.inputs import as_count, as_number, as_share
from advbook.storage import fingerprint, load_arrays, save_arrays
from advbook.training.muon import Muon
from advbook.training.resuming import resumable
from advbook.training.soap import SOAP

OPTIMIZERS = {
    "adam": keras.optimizers.Adam,
    "muon": Muon,
    "sgd": partial(keras.optimizers.SGD, momentum=0.9, nesterov=True),
    "soap": SOAP,
}
_SETTLING = 50  # batches that measure batch normalisation's statistics for averaged weights


class Step(NamedTuple):
    """What a loss may use besides its batch."""

    randomness: keras.random.SeedGenerator
    progress: Any  # the share of training that is done


# (images, targets, step) -> one loss per image
Loss = Callable[[Any, Any, Step], Any]
# epoch -> the images for it, in the order of the same targets
Renewal = Callable[[int], np.ndarray]


@dataclass
class History:
    """The mean loss of each epoch, the time that all of them took, and any checks."""

    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    checks: list[Any] = field(default_factory=list)

    def __add__(self, later: "History") -> "History":
        return History(
            self.losses + later.losses, self.seconds + later.seconds, self.checks + later.checks
        )


class _Trainer(keras.Model):
    """Trains the weights of `network` alone, whichever other models the loss calls."""

    def __init__(self, network: keras.Model, loss: Loss, seed: int) -> None:
        super().__init__(name="trainer")
        self.network = network
        self.image_losses = loss
        self.randomness = keras.random.SeedGenerator(seed)
        self.built = True

    def call(self, batch: tuple[Any, Any, Any]) -> Any:
        images, targets, progress = batch
        return self.image_losses(images, targets, Step(self.randomness, progress[0]))

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        return ops.mean(y_pred) + sum(self.losses)


@resumable
def fit(
    network: keras.Model,
    loss: Loss,
    images: np.ndarray,
    targets: np.ndarray,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    seed: int,
    checkpoints: str | Path | None,
    weight_decay: float = 0.0,
    optimizer: str = "adam",
    clip: float | None = None,
    averaging: float = 0.0,
    renew: Renewal | None = None,
    loss_settings: object = None,
    check: Callable[[], Any] | None = None,
) -> History:
    """Minimise `loss`. The rate rises over 5% of the steps, then falls along a cosine.

    `weight_decay` shrinks the kernels as in AdamW, and `clip` bounds the gradient's length. With
    `averaging`, the result is a moving average of the weights that remembers that share of the run.
    With a `checkpoints` folder, the whole state is saved after each epoch, under a name made
    from the starting weights, the data and all settings. So only the same run resumes from it.
    """
    epochs = as_count("epochs", epochs)
    batch_size = as_count("batch_size", batch_size)
    learning_rate = as_number("learning_rate", learning_rate, positive=True)
    seed = as_count("seed", seed, minimum=0)
    if optimizer not in OPTIMIZERS:
        raise ValueError(f"Unknown optimizer {optimizer!r}. Choose from {', '.join(OPTIMIZERS)}.")
    if not len(images):
        raise ValueError("There are no images to train on.")

    steps = epochs * math.ceil(len(images) / batch_size)
    warmup = steps // 20
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=learning_rate, warmup_steps=warmup
    )
    decay = as_number("weight_decay", weight_decay) or None
    remembered = max(as_share("averaging", averaging) * steps, 1)
    stepper = OPTIMIZERS[optimizer](
        schedule,
        weight_decay=decay,
        global_clipnorm=clip and as_number("clip", clip),
        use_ema=bool(averaging),
        ema_momentum=1 - 1 / remembered,
    )
    stepper.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    trainer = _Trainer(network, loss, seed)
    trainer.compile(stepper)
    stepper.build(trainer.trainable_variables)
    # `variables`, unlike `weights`, includes the state of dropout's random generators.
    state = [*network.variables, trainer.randomness.state, *stepper.variables]

    history, path = History(), None
    if checkpoints is not None:
        stepping = [optimizer, learning_rate, decay, clip, averaging]
        settings = json.dumps([epochs, batch_size, seed, stepping, loss_settings])
        run = [np.frombuffer(settings.encode(), np.uint8), images, targets, *network.get_weights()]
        path = Path(checkpoints).expanduser() / f"{fingerprint(run)[:16]}.safetensors"
        if path.exists():
            arrays, header = load_arrays(path, kind="checkpoint", version=1)
            for variable, array in zip(state, arrays, strict=True):
                variable.assign(array)
            history = History(header["losses"], header["seconds"], header["checks"])

    def run_epoch(epoch: int, count: int, description: str) -> float:
        given, total = images if renew is None else renew(epoch), 0.0
        order = np.random.default_rng([seed, epoch]).permutation(len(images))[:count]
        for batch in batches(len(order), batch_size, description):
            rows = order[batch]
            trainer.reset_metrics()
            progress = np.full(len(rows), (epoch + batch.start / len(images)) / epochs, np.float32)
            mean = trainer.train_on_batch((given[rows], targets[rows], progress))
            total += float(mean) * len(rows)
            if not math.isfinite(total):
                raise FloatingPointError("The loss is not finite. Try a lower learning_rate.")
        return total / len(order)

    for epoch in range(len(history.losses), epochs):
        started = time.perf_counter()
        history.losses.append(run_epoch(epoch, len(images), f"Epoch {epoch + 1}/{epochs}"))
        history.seconds += time.perf_counter() - started
        if check is not None:
            history.checks.append(check())
        if path is not None:
            arrays = [ops.convert_to_numpy(variable) for variable in state]
            save_arrays(path, arrays, vars(history), kind="checkpoint", version=1)
    if averaging:
        stepper.finalize_variable_values(trainer.trainable_variables)
        network.set_weights(network.get_weights())  # JAX needs them apart from their averages
        for _ in range(math.ceil(_SETTLING * batch_size / len(images))):  # the rate is now 0
            run_epoch(epochs, _SETTLING * batch_size, "Settling")
    if path is not None:
        path.unlink()
    return history
