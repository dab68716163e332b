"""Recompute every stored table in data/results."""

from advbook import evaluation
from advbook.evaluation import stored


def main() -> None:
    for name in stored.TABLES:
        stored.compute(name)
        for row, outcomes in stored.load(name).items():
            print(f"{name}, {row}: {evaluation.rate(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
