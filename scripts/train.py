"""Train shipped models again: python -m scripts.train NAME... (or "all"). Runs resume."""

import argparse
import json

from advbook import zoo
from advbook.zoo.loading import WEIGHTS
from advbook.zoo.recipes import RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=["all", *RECIPES])
    chosen = parser.parse_args().models
    for name in zoo.names() if "all" in chosen else chosen:
        print(
            json.dumps(zoo.train(name, folder=WEIGHTS, checkpoints=".checkpoints"), indent=1),
            flush=True,
        )


if __name__ == "__main__":
    main()
