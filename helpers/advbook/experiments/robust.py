"""The audits of the two models that were trained to be as robust as we could make them."""

from dataclasses import dataclass

from advbook import defenses
from advbook.evaluation import Report
from advbook.experiments.audited import Audited, Defence, Rows, shipped


@dataclass(frozen=True, kw_only=True)
class Robust(Audited):
    """A classifier alone, with another to transfer from."""

    dataset: str = "cifar10"
    epsilon: float = 8 / 255
    split: str = "test"
    count: int = 1000
    title = "N-FGSM training"
    models = ["cifar10/robust", "cifar10/adversarial-bim"]  # noqa: RUF012

    @property
    def trained(self) -> list[str]:
        return self.models[:1]

    def build(self) -> Defence:
        model, source = map(shipped, self.models)
        return Defence(model, source=source)


@dataclass(frozen=True, kw_only=True)
class Certified(Robust):
    """The same, with the interval certificate beside the audit."""

    dataset: str = "mnist"
    epsilon: float = 0.3
    title = "interval training, wide"
    models = ["mnist/certified", "mnist/interval-bounds"]  # noqa: RUF012

    def rows(self, defence: Defence, report: Report, attempts: Rows, unaware: int) -> Rows:
        proven = defenses.certify_intervals(
            defence.model, report.images, report.labels, epsilon=self.epsilon
        )
        return {"certified": proven} | super().rows(defence, report, attempts, unaware)
