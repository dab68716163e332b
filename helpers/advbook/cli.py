"""The `advbook` command: arguments in, a job run, an exit code out.

The frameworks take seconds to import, so each command imports them once its options are checked.
"""

import importlib
import logging
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import click

from advbook import __version__
from advbook.settings import Settings

EXIT_CODES = {"passed": 0, "measured": 0, "failed": 1, "inconclusive": 3}
BAD_INPUT, CRASHED, INTERRUPTED = 2, 70, 130


def _settings(*, only_reading: bool = False) -> Callable[[Any], Any]:
    """Give a command its two paths, and an option for each of the other settings."""

    def decorate(command: Any) -> Any:
        for each in reversed(fields(Settings)):
            if not each.metadata:
                command = click.argument(each.name, metavar=each.name[:-5].upper())(command)
            elif each.metadata["reading"] or not only_reading:
                option: dict[str, Any] = {"type": str, "required": True, "metavar": "NUMBER"}
                if each.type is bool:
                    option = {"is_flag": True}
                elif each.default is not MISSING:
                    option = {"type": str, "default": each.default, "metavar": "VALUE"}
                    option["show_default"] = bool(each.default)
                name = "--" + each.name.replace("_", "-")
                command = click.option(name, help=each.metadata["help"], **option)(command)
        return command

    return decorate


def _import_tensorflow() -> None:
    """Its C++ prints some lines as it loads, whatever the level of logging. Errors still raise."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def advbook() -> None:
    """Measure how robust an image classifier is, and improve it."""


@advbook.command()
@_settings()
@click.option("--save-to", default="", metavar="PATH", help="The report's name, or a folder.")
def audit(save_to: str, **options: Any) -> int:
    """Attack MODEL on the labelled images in DATA, and write a report.

    MODEL is a Keras, SavedModel, PyTorch or ONNX file, module:function, or a Hugging Face name.
    DATA is a folder with a folder of photos for each class, a CSV of paths and labels, or an .npz.

    Exit code 0: passed, or no gate was set. 1: under the gate. 2: bad input. 3: inconclusive.
    """
    settings = Settings(**options)
    _import_tensorflow()
    from advbook import reports
    from advbook.evaluation.own import Job

    destination = reports.Destination(save_to, settings)
    findings = destination.run(Job(settings))
    click.echo(reports.summary(findings))
    click.echo(f"Wrote {', '.join(map(str, destination.written))}")
    return EXIT_CODES[findings.status]


@advbook.command()
@_settings(only_reading=True)
@click.option("--save-to", required=True, metavar="PATH", help="A new .keras file.")
@click.option("--epochs", default=10, show_default=True, help="Passes over the images.")
@click.option("--learning-rate", default=5e-4, show_default=True, help="Adam's highest rate.")
def harden(save_to: str, epochs: int, learning_rate: float, **options: Any) -> int:
    """Fine-tune a Keras MODEL against L-infinity attacks, on four fifths of DATA.

    The last fifth is held out for the audit. After an interruption, the same command goes on.
    """
    settings = Settings(**options)
    _import_tensorflow()
    from advbook.evaluation import own

    result = own.harden(settings, save_to, epochs=epochs, learning_rate=learning_rate)
    click.echo(result)
    return 0


@advbook.command()
@click.argument("before", type=click.Path(exists=True, dir_okay=False))
@click.argument("after", type=click.Path(exists=True, dir_okay=False))
def compare(before: str, after: str) -> int:
    """Set two JSON reports on the same images side by side, with a paired test.

    Exit code 0: compared. 2: other images or another budget. 3: an audit was inconclusive.
    """
    _import_tensorflow()
    from advbook import evaluation

    comparison = evaluation.compare(*map(evaluation.Findings.load, (before, after)))
    click.echo(comparison)
    return 0 if comparison.conclusive else EXIT_CODES["inconclusive"]


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit code. A crash never looks like a verdict."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # faster on older CPUs
    os.environ.setdefault("MPLBACKEND", "agg")
    if not sys.stderr.isatty():  # a log needs the lines of progress, and no moving bars
        os.environ.setdefault("TQDM_DISABLE", "1")
    for library in ("tensorflow", "absl"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        return advbook.main(arguments, "advbook", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except (ValueError, OSError, FloatingPointError) as error:
        click.echo(f"Error: {error}", err=True)
        return BAD_INPUT
    except click.Abort:
        click.echo("Interrupted. The same command goes on from here.", err=True)
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        return CRASHED
