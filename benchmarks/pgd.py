"""PGD beside cleverhans's, on the same model and images, each at its best batch size."""

import timeit
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from advbook import attacks, datasets, evaluation, zoo  # isort: skip (configures TensorFlow)

import numpy as np
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

from benchmarks.tables import publish

COUNT, EPSILON, STEPS, STEP_SIZE = 512, 0.3, 40, 0.01
BATCH_SIZES = (32, 128, 512)


def main() -> None:
    model = zoo.load("mnist/cnn")
    images, labels = datasets.load("mnist", "sample", COUNT)

    def cleverhans(batch_size: int) -> np.ndarray:
        settings = {"clip_min": 0, "clip_max": 1, "rand_init": True, "rand_minmax": EPSILON}
        parts = zip(*(np.split(a, COUNT // batch_size) for a in (images, labels)), strict=True)
        run = partial(
            projected_gradient_descent, model, eps=EPSILON, eps_iter=STEP_SIZE, **settings
        )
        return np.concatenate([run(x, nb_iter=STEPS, norm=np.inf, y=y) for x, y in parts])

    ours = partial(
        attacks.pgd, model, images, labels, epsilon=EPSILON, steps=STEPS, step_size=STEP_SIZE
    )
    contenders: dict[str, Callable[..., np.ndarray]] = {
        "cleverhans": cleverhans,
        "advbook": ours,
        "advbook, `stop_early=True`": partial(ours, stop_early=True),
    }
    rows, times = [], []
    for name, attack in contenders.items():
        # The first of three runs pays for tracing.
        seconds, batch_size = min(
            (min(timeit.repeat(partial(attack, batch_size=size), number=1, repeat=3)), size)
            for size in BATCH_SIZES
        )
        times.append(seconds)
        fooled = attacks.succeeded(model, attack(batch_size=batch_size), labels)
        rows.append(
            {
                "PGD": name,
                "Batch": str(batch_size),
                "Seconds": f"{seconds:.2f}",
                "Times as fast": f"{times[0] / seconds:.1f}",
                "Misclassified": str(evaluation.rate(fooled)),
            }
        )
    publish(
        "pgd", rows, f"TensorFlow {version('tensorflow')} and cleverhans {version('cleverhans')}"
    )


if __name__ == "__main__":
    main()
