"""`attacks.fmn` beside the best of adv-lib in each norm."""

import math
import sys
from functools import partial
from unittest import mock

import numpy as np
import torch

from advbook import attacks, datasets
from benchmarks import networks
from benchmarks.tables import publish, timed, versions

# adv-lib imports these for plots and for a perceptual distance, which no attack here uses.
sys.modules["visdom"] = sys.modules["torchvision"] = mock.MagicMock()
from adv_lib import attacks as peer  # noqa: E402

COUNT = 200
# In each norm, those that came first on some model in a trial of 13, on validation images.
PEERS = {
    "l0": {"σ-zero, 1,000": peer.sigma_zero},
    "l1": {
        "PDPGD, 500": partial(peer.pdpgd, norm=1),
        "ALMA, 1,000": partial(peer.alma, distance="l1", init_lr_distance=0.5),
    },
    "l2": {
        "DDN, 100": partial(peer.ddn, levels=None),
        "PDGD, 500": peer.pdgd,
        "ALMA, 1,000": partial(peer.alma, distance="l2", init_lr_distance=0.1),
    },
    "linf": {
        "FMN, 1,000": partial(peer.fmn, norm=math.inf, steps=1000, α_init=10),
        "PDPGD, 500": partial(peer.pdpgd, norm=math.inf),
    },
}


def contest(name: str, norm: str) -> dict[str, str]:
    module = networks.twins(name).torch
    images, labels = datasets.load("cifar10" if "cifar" in name else "mnist", "test", 2 * COUNT)
    right = np.flatnonzero(~attacks.succeeded(module, images, labels))[:COUNT]
    images, labels = images[right], labels[right]

    def median(found: np.ndarray) -> float:
        won = attacks.succeeded(module, found, labels)
        return np.median(np.where(won, attacks.distance(found, images, norm=norm), np.inf))

    results = []
    for title, attack in PEERS[norm].items():
        spent, found = timed(attack, module, networks.channels_first(images), torch.tensor(labels))
        results.append((median(networks.channels_last(found)), spent, title))
    nearest = min(results)[0]
    _, peer_seconds, title = min(
        (result for result in results if result[0] <= 1.03 * nearest), key=lambda result: result[1]
    )
    seconds, found = timed(attacks.fmn, module, images, labels, norm=norm)
    return {
        "Model": f"`{name}`",
        "Norm": norm,
        "Our median": f"{median(found):.3g}",
        "Their best": f"{nearest:.3g}",
        "Ratio": f"{median(found) / nearest:.2f}",
        "Their quickest within 3%, and its steps": title,
        "Speed": f"× {peer_seconds / seconds:.1f}",
    }


if __name__ == "__main__":
    names = ("mnist/strided", "cnn_a_mnist", "cnn_a_cifar10")
    rows = [contest(name, norm) for name in names for norm in PEERS]
    publish("fmn", rows, versions("adv-lib", "torch"))
