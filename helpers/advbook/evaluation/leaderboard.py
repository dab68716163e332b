"""Every defence in the book, gathered from the stored tables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from advbook import zoo
from advbook.evaluation import stored
from advbook.evaluation.intervals import Estimate, rate
from advbook.experiments import comparison
from advbook.experiments.mnist import DEFENCES, Defended
from advbook.experiments.pixeldefend import pipelines
from advbook.zoo.recipes import EPSILON_ATTACK

_NAMES = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}


@dataclass(frozen=True)
class Entry:
    """One defence under one threat model. All of its rates are for the same images.

    Attributes:
        outcomes: For which images the defender wins: "clean", under the "unaware" attack, under
            the "aware" one as well, and, if there is a proof, "certified".
        minutes: The training time of all the models that it uses.
    """

    dataset: str
    threat: str
    defence: str
    outcomes: dict[str, np.ndarray]
    minutes: float

    @property
    def rates(self) -> dict[str, Estimate]:
        """The share of each of `outcomes`, with its interval."""
        return {name: rate(flags) for name, flags in self.outcomes.items()}

    @property
    def fall(self) -> Estimate:
        """The share of all images that only the aware attacker wins."""
        return rate(self.outcomes["unaware"] & ~self.outcomes["aware"])


def entries() -> list[Entry]:
    """Return the leaderboard, by data set and threat model, with the most robust first."""
    rows = [
        Entry(_NAMES[names[0].split("/")[0]], threat, defence, outcomes, _minutes(names))
        for threat, defence, outcomes, names in (*_mnist(), *_pixeldefend(), *_l2())
    ]
    order = list(_NAMES.values())
    rows.sort(key=lambda row: (row.threat, row.outcomes["aware"].mean()), reverse=True)
    return sorted(rows, key=lambda row: order.index(row.dataset))


_Row = tuple[str, str, dict[str, np.ndarray], list[str]]


def _mnist() -> Iterator[_Row]:
    threat = f"L∞ {Defended.epsilon:g}"
    for name, (title, weights, _) in DEFENCES.items():
        table = stored.load(f"mnist/audit-{name}")
        unaware = table["clean"] & table["PGD"]
        aware = unaware & table["FGSM"] & table["audit"]
        rows = {"clean": table["clean"], "unaware": unaware, "aware": aware}
        proof = {key: table[key] for key in table.keys() & {"certified"}}
        yield threat, title, rows | proof, [f"mnist/{weights}"]
    for bits, words in ((3, "3 bits"), (1, "1 bit")):
        yield _whole(threat, f"squeezing detector, {words}", f"mnist/squeezing-alarm-{bits}")


def _pixeldefend() -> Iterator[_Row]:
    for dataset, levels in EPSILON_ATTACK.items():
        threat, before = f"L∞ {levels}/255", comparison.unaware(dataset, levels)
        for title, stages in comparison.aware(dataset).items():
            classifier, preprocessor = pipelines(dataset)[title]
            names = [classifier, *["pixelcnn"] * bool(preprocessor.epsilon_defend)]
            names += ["adversarial-fgsm"] * (classifier == "purified")  # which it starts from
            rows = {"clean": before[title]["clean"][: len(stages["unaware"])]}
            rows |= {"unaware": stages["unaware"], "aware": stages["Square"]}
            yield threat, title, rows, [f"{dataset}/{name}" for name in names]
        yield _whole(threat, "likelihood detector", f"{dataset}/likelihood-alarm")


def _l2() -> Iterator[_Row]:
    for dataset in ("mnist", "fashion_mnist"):
        search, table = stored.TABLES[name := f"{dataset}/vae-evasion"], stored.load(name)
        unaware = ~table["no attack"] & ~table["PGD, unaware"]
        aware = unaware & ~table["then every target class"]
        rows = {"clean": table["clean"], "unaware": unaware, "aware": aware}
        yield "L2 2", "VAE detector", rows, search.models
        yield _whole("L2 2", "no defence", f"{dataset}/undefended-l2-2", 1)
    yield _whole("L2 1", "randomized smoothing", "mnist/smoothing")
    yield _whole("L2 1", "no defence", "mnist/undefended-l2-1", 1)


def _whole(threat: str, defence: str, table: str, models: int | None = None) -> _Row:
    return threat, defence, stored.load(table), stored.TABLES[table].models[:models]


def _minutes(names: list[str]) -> float:
    return round(sum(zoo.card(name)["minutes"] for name in names), 1)
