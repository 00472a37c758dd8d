"""The command line. Commands import their modules lazily, so that --help is instant."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn, cast

import typer

from yolo_deploy import __version__
from yolo_deploy.cli import (
    bench,
    build,
    classify,
    demo,
    detect,
    doctor,
    export,
    inspect,
    output,
    package,
    train,
    verify,
)
from yolo_deploy.cli.output import note
from yolo_deploy.core import progress
from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.redaction import redact_urls, redacted_name

app = typer.Typer(
    help="Take a trained YOLO to ONNX and TensorRT, with the source model's boxes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"yolo-deploy {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Typer reads the options that come before any command from this signature."""


app.command()(export.export)
app.command()(build.build)
app.command()(detect.detect)
app.command()(classify.classify)
app.command(cls=bench.ListOptions)(bench.bench)
app.command()(train.train)
app.command()(package.package)
app.command()(verify.verify)
app.command()(inspect.inspect)
app.command()(doctor.doctor)
app.command()(demo.demo)


# Typer does not export this class, and its module differs between Typer's versions.
_UsageError = cast(type[typer.BadParameter], typer.BadParameter.__base__)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a label's letters.
    if threads := default_threads():  # PyTorch would take every core of a container's host.
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    progress.logger.addHandler(warnings := output.WarningHandler(logging.WARNING))
    try:
        # In its standalone mode, Typer would print usage errors with unredacted URLs in them.
        with progress.reporting_to(output):
            sys.exit(app(prog_name="yolo-deploy", standalone_mode=False) or 0)
    except _UsageError as error:
        error.show(text := io.StringIO())
        _fail(text.getvalue().rstrip(), error.exit_code)
    except (YoloDeployError, OSError) as error:
        _fail(f"error: {error}")
    except MemoryError:
        _fail("error: out of memory. Try a smaller size or batch.")
    finally:
        progress.logger.removeHandler(warnings)


def _fail(message: str, status: int = 1) -> NoReturn:
    # A URL may hold spaces, so only the arguments can tell where it ends in a message.
    for argument in sorted(sys.argv[1:], key=len, reverse=True):
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if (name := redacted_name(value)) != value:
            for spelling in (value, repr(value)[1:-1], str(Path(value))):
                # Our own errors have already hidden the part before the first space.
                message = message.replace(spelling, name).replace(redact_urls(spelling), name)
    note(redact_urls(message))
    sys.exit(status)
