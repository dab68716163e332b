"""The audit beside ART's AutoAttack, on the same model and images."""

from importlib.metadata import version

from advbook import attacks, datasets, evaluation, zoo  # isort: skip (configures TensorFlow)

import numpy as np
from art.attacks._evade import AutoAttack

from benchmarks.peers import art_classifier
from benchmarks.races import timed
from benchmarks.tables import publish

COUNT, EPSILON = 100, 0.3


def main() -> None:
    model = zoo.load("mnist/adversarial-pgd")
    images, labels = datasets.load("mnist", "sample", COUNT)
    peer = AutoAttack(art_classifier(model), eps=EPSILON, eps_step=2 * EPSILON, batch_size=128)
    for attack in peer.attacks:
        attack.verbose = False
    peer.attacks[-1].nb_restarts = 1  # of Square: as in the paper's AutoAttack, and in ours
    contenders = {
        "ART's AutoAttack": lambda: peer.generate(images, np.eye(10)[labels]),
        "`evaluation.audit`": lambda: (
            evaluation.audit(model, images, labels, epsilon=EPSILON).adversarial_images
        ),
    }
    results = {name: timed(attack) for name, attack in contenders.items()}
    rows = [
        {
            "Judge": name,
            "Seconds": f"{seconds:.0f}",
            "Robust accuracy": str(evaluation.rate(~attacks.succeeded(model, found, labels))),
            "Speed": f"{results[next(iter(results))][0] / seconds:.1f}",
        }
        for name, (seconds, found) in results.items()
    ]
    art = version("adversarial-robustness-toolbox")
    publish("audit", rows, f"TensorFlow {version('tensorflow')}, ART {art}")


if __name__ == "__main__":
    main()
