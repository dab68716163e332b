"""A Sphinx extension: true signatures in the API reference, and intervals that stay on one line."""

import inspect
import re
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.inspect import stringify_signature

_INTERVAL = re.compile(r"\[[\d.]+%?, [\d.]+%?\](?=[^<>]*</(?:td|pre)>)")


def constructor(
    app: Sphinx, what: str, name: str, thing: Any, *_: Any
) -> tuple[str, None] | None:
    """Show `__init__`, since the `__new__` of every Keras model takes (*args, **kwargs)."""
    if what != "class" or all(
        not base.__module__.startswith("keras") for base in thing.__mro__
    ):
        return None
    _, *parameters = inspect.signature(thing.__init__).parameters.values()
    return stringify_signature(
        inspect.Signature(parameters), show_annotation=False
    ), None


def skip_tuple_fields(
    app: Sphinx, what: str, name: str, thing: Any, *_: Any
) -> bool | None:
    return (inspect.getdoc(thing) or "").startswith(
        "Alias for field number"
    ) or None


def mark_intervals(
    app: Sphinx, page: str, template: str, context: dict[str, Any], _: Any
) -> None:
    if "body" in context:
        context["body"] = _INTERVAL.sub(
            r'<span class="interval">\g<0></span>', context["body"]
        )


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", constructor)
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("html-page-context", mark_intervals)
