"""Let a call that was stopped be made again on the same model, as after Jupyter's stop button."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from keras import ops

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_NOTE = "The model has its starting weights again. The same call resumes from the checkpoints."


def resumable(train: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Put back the model, which is the first argument, if a run with `checkpoints` does not end.

    A checkpoint is found by the starting weights, so half-trained ones would begin another run.
    """

    @wraps(train)
    def guarded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if kwargs.get("checkpoints") is None:
            return train(*args, **kwargs)
        model, *_ = inspect.signature(train).bind(*args, **kwargs).args
        start = [(variable, ops.convert_to_numpy(variable)) for variable in model.variables]
        try:
            return train(*args, **kwargs)
        except BaseException as error:
            for variable, value in start:
                variable.assign(value)
            if isinstance(error, KeyboardInterrupt):
                error.__notes__ = [_NOTE]  # once, though one such function may call another
            raise

    return guarded
