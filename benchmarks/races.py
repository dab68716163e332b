"""Each attack beside its peers: python -m benchmarks.races [NAME...]. All by default."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import keras
import numpy as np
from art.attacks import evasion as art
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent
from foolbox import attacks as foolbox

from advbook import attacks, datasets, evaluation, zoo
from benchmarks import peers, tables


@dataclass(frozen=True)
class Race:
    count: int
    contenders: dict[str, peers.Contender]
    norm: str | None = None  # for attacks whose strength is a distance
    trial: float = 0.05  # the effort at which batch sizes are compared
    sizes: tuple[int, ...] = (32, 128)
    repeats: int = 1
    targeted: bool = False


def races(model: keras.Model) -> dict[str, Race]:
    fool, ibm = partial(peers.from_foolbox, model), partial(peers.from_art, model)

    def ours(attack: Callable[..., np.ndarray], **settings: Any) -> peers.Contender:
        return lambda images, labels, size, effort: attack(
            model, images, labels, batch_size=size, **peers.scaled(settings, effort)
        )

    pgd = {"epsilon": 0.3, "steps": 40, "step_size": 0.01}
    cleverhans = partial(projected_gradient_descent, model, norm=np.inf, clip_min=0, clip_max=1)
    return {
        "pgd": Race(
            512,
            {
                "cleverhans": peers.in_batches(
                    cleverhans, eps=0.3, eps_iter=0.01, nb_iter=40, rand_init=True, rand_minmax=0.3
                ),
                "foolbox": fool(foolbox.LinfPGD, 0.3, abs_stepsize=0.01, steps=40),
                "ART": ibm(
                    art.ProjectedGradientDescent,
                    eps=0.3,
                    eps_step=0.01,
                    max_iter=40,
                    num_random_init=1,
                ),
                "advbook": ours(attacks.pgd, **pgd),
                "advbook, `stop_early`": ours(attacks.pgd, **pgd, stop_early=True),
            },
            trial=0.5,
            sizes=(32, 128, 512),
            repeats=3,
        ),
        "deepfool": Race(
            100,
            {
                "foolbox": fool(foolbox.L2DeepFoolAttack, steps=50),
                "ART": ibm(art.DeepFool, max_iter=50, epsilon=0.02),
                "advbook": ours(attacks.deepfool, steps=50),
            },
            norm="l2",
            trial=0.1,
        ),
        "carlini_wagner": Race(
            100,
            {
                "foolbox": fool(
                    foolbox.L2CarliniWagnerAttack,
                    binary_search_steps=6,
                    steps=200,
                    stepsize=0.1,
                    initial_const=0.1,
                ),
                "ART": ibm(
                    art.CarliniL2Method,
                    binary_search_steps=6,
                    max_iter=10,
                    learning_rate=0.1,
                    initial_const=0.1,
                ),
                "advbook": ours(attacks.carlini_wagner, search_steps=6, steps=200),
            },
            norm="l2",
            trial=0.01,
        ),
        "apgd": Race(
            256,
            {
                "ART": ibm(
                    art.AutoProjectedGradientDescent,
                    eps=0.12,
                    eps_step=0.24,
                    max_iter=100,
                    nb_random_init=1,
                ),
                "advbook": ours(attacks.apgd, epsilon=0.12, steps=100),
            },
        ),
        "square": Race(
            100,
            {
                "ART": ibm(art.SquareAttack, eps=0.2, max_iter=2000),
                "advbook": ours(attacks.square, epsilon=0.2, queries=2000),
            },
            trial=0.02,
        ),
        "hop_skip_jump": Race(
            20,
            {
                "foolbox": fool(foolbox.HopSkipJumpAttack, steps=16),
                "ART": ibm(art.HopSkipJump, max_iter=16),
                "advbook": ours(attacks.hop_skip_jump, queries=4000),
            },
            norm="l2",
        ),
        "jsma": Race(
            100,
            {
                "ART": ibm(art.SaliencyMapMethod, theta=1.0, gamma=0.145),
                "advbook": ours(attacks.jsma, targeted=True),
            },
            norm="l0",
            targeted=True,
        ),
    }


def timed(attack: Callable[..., np.ndarray], *arguments: Any) -> tuple[float, np.ndarray]:
    keras.utils.set_random_seed(0)
    seconds, found = tables.timed(attack, *arguments)
    return seconds, np.clip(found, 0, 1)


def run(name: str, race: Race, model: keras.Model) -> None:
    images, labels = datasets.load("mnist", "sample", race.count)
    if race.targeted:
        labels = (labels + 1 + np.arange(race.count) % 9) % 10
    rows, seconds = [], {}
    for library, attack in race.contenders.items():
        attack(images[:2], labels[:2], 2, race.trial)  # pays for tracing
        size = min(race.sizes, key=lambda size: timed(attack, images, labels, size, race.trial)[0])
        runs = [timed(attack, images, labels, size, 1) for _ in range(race.repeats)]
        seconds[library], found = min(runs, key=lambda run: run[0])
        won = attacks.succeeded(model, found, labels, targeted=race.targeted)
        row = {"Library": library, "Batch": str(size), "Seconds": f"{seconds[library]:.2f}"}
        row["Success"] = str(evaluation.rate(won))
        if race.norm:
            distances = np.where(won, attacks.distance(found, images, norm=race.norm), np.inf)
            row[f"Median {race.norm.upper()}"] = f"{np.median(distances):.3g}"
        rows.append(row)
    fastest = min(value for library, value in seconds.items() if "advbook" not in library)
    for row in rows:
        row["Speed"] = f"{fastest / seconds[row['Library']]:.2f}"
    packages = {"ART": "adversarial-robustness-toolbox", "TensorFlow": "tensorflow"}
    used = ["TensorFlow", *(library for library in seconds if "advbook" not in library)]
    tables.publish(name, rows, ", ".join(f"{n} {version(packages.get(n, n))}" for n in used))


def main() -> None:
    warnings.filterwarnings("ignore", "For .* images, no image")  # trials are too short to start
    model = zoo.load("mnist/cnn")
    everything = races(model)
    for name in sys.argv[1:] or everything:
        run(name, everything[name], model)


if __name__ == "__main__":
    main()
