"""Recompute stored tables in data/results: python -m scripts.results [NAME...]. All by default."""

import sys

from advbook import evaluation
from advbook.evaluation import stored
from advbook.experiments import tables


def main() -> None:
    for name in sys.argv[1:] or tables.TABLES:
        tables.compute(name)
        for row, outcomes in stored.load(name).items():
            print(f"{name}, {row}: {evaluation.rate(outcomes)}", flush=True)
        if verdict := stored.table(name).verdict:
            print(f"{name}: {verdict.word}", *verdict.warnings, sep="\n", flush=True)


if __name__ == "__main__":
    main()
