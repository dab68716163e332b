"""How long an audit will take, how far it has got, and how many images still fit in its time."""

import math
import sys
import time

import numpy as np

from advbook.attacks.losses import log_odds
from advbook.evaluation.intervals import mean_rate
from advbook.evaluation.protocol import Effort
from advbook.victims.numpy_function import cells
from advbook.victims.victim import Victim

# The gradients that an image costs, for each of the effort's steps, if it falls at once and if it
# withstands everything. The everyday changes cost about 25 more.
_IF_WEAK, _IF_ROBUST, _EVERYDAY = 0.6, 9.0, 25
_OVERHEAD = 10  # seconds for compiling and probing


def say(line: str) -> None:
    """Write to the terminal, also from under papermill, which keeps `sys.stderr` to itself."""
    print(time.strftime("[%H:%M:%S]"), line, file=sys.__stderr__, flush=True)


class Pace:
    """Keeps the time of a job of `total` images, which began at `began` and may take `minutes`."""

    def __init__(self, total: int, minutes: float, began: float) -> None:
        self.total = total
        self.deadline = began + 60 * minutes if minutes else math.inf
        self.guess = 0.0  # seconds for each image, until some are done
        self.start()

    def estimate(
        self, victim: Victim, images: np.ndarray, labels: np.ndarray, effort: Effort
    ) -> None:
        """Time one gradient, and say what follows for the job."""
        for _ in range(2):  # the first call compiles
            started = time.monotonic()
            if victim.black_box:
                victim.logits(images)
            else:
                victim.value_and_gradient(log_odds, images, labels)
        seconds = (time.monotonic() - started) / len(images)
        seconds *= (cells(images.shape[1:]).max() + 1) / 10 if victim.black_box else 1
        weak, self.guess = (
            seconds * (share * effort.steps + _EVERYDAY) for share in (_IF_WEAK, _IF_ROBUST)
        )
        least, most = (_duration(each * self.total + _OVERHEAD) for each in (weak, self.guess))
        say(
            f"Auditing {self.total:,} images. Expect about {least} if they all fall at once, and "
            f"{most} if they all withstand."
        )

    def start(self) -> None:
        self.started, self.attacked = time.monotonic(), 0

    def fitting(self, wanted: int, waiting: int) -> int:
        """Return how many images to begin on, with `waiting` ones already handed out.

        This looks only at the past, and what is begun is finished. To drop the images that are
        under way at the deadline would favour those that fall quickly.
        """
        room = (self.deadline - time.monotonic()) / max(self._each(), 1e-9) - waiting
        return int(np.clip(room, 0, wanted))

    def report(self, robust: np.ndarray) -> None:
        """Give the running figure, from the outcomes so far."""
        left = min(self._each() * (self.total - len(robust)), self.deadline - time.monotonic())
        say(
            f"{len(robust):,} of {self.total:,} images: {mean_rate(robust)} withstand"
            + (f"; about {_duration(left)} to go" if left > 0 else "")
        )

    def _each(self) -> float:
        return (time.monotonic() - self.started) / self.attacked if self.attacked else self.guess


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(5 * round(seconds / 5), 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
