"""The command line. Commands import their work when they run, so that --help is instant."""

import io
import sys

import typer

from yolo_deploy.cli import (
    bench,
    build,
    classify,
    demo,
    detect,
    doctor,
    export,
    inspect,
    package,
    train,
    verify,
)
from yolo_deploy.cli.output import note
from yolo_deploy.errors import YoloDeployError

app = typer.Typer(
    help="Take a trained YOLO to ONNX and TensorRT, with the source model's boxes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For labels that the locale lacks.
    try:
        app(prog_name="yolo-deploy")
    except (YoloDeployError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        note("error: out of memory. Try a smaller size or batch.")
        sys.exit(1)
