"""Recompute stored tables in data/results: python -m scripts.results [NAME...]. All by default."""

import sys

from advbook import evaluation
from advbook.evaluation import stored


def main() -> None:
    for name in sys.argv[1:] or stored.TABLES:
        stored.compute(name)
        for row, outcomes in stored.load(name).items():
            print(f"{name}, {row}: {evaluation.rate(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
