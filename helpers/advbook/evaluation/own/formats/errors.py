"""Turn a library's failure into one paragraph, with the cause and the mend."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST = 500  # characters of a cause: Keras may quote a model's whole configuration


class WeakerAttacks(UserWarning):
    """The model opens, but only in a way that limits the attacks on it."""


def cause(error: BaseException) -> str:
    """Return the innermost error's message, as one sentence."""
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())
    return f"{type(error).__name__}: {text[:_LONGEST].rstrip('.')}."


@contextmanager
def explained(mend: str) -> Iterator[None]:
    """Raise any failure as a ValueError. A stranger's file can cause every kind."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{mend} The cause was {cause(error)}") from error


@contextmanager
def needing(extra: str | None) -> Iterator[None]:
    """Raise a failed import as a ValueError that gives the command to install the extra."""
    try:
        yield
    except ImportError as error:
        raise ValueError(
            f"It needs an extra ({error}). Install that with: pip install 'advbook[{extra}]'"
        ) from error
