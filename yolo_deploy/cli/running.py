"""The parts that `detect` and `classify` share: printing each image's result, and the failures."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from yolo_deploy.cli import output
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.terminal import printable

if TYPE_CHECKING:
    from yolo_deploy.inference.files import FileResult
    from yolo_deploy.inference.predictor import Predictor

Artifact = Annotated[
    str, Argument(help="An exported .onnx file or an engine; a source with --backend torch.")
]
BitDepth = Annotated[
    int | None,
    Option(metavar="N", min=8, max=16, help="The bits in use in 16-bit images that do not say."),
]


def report_images(
    title: str,
    paths: Sequence[Path],
    predictor: "Predictor",
    report: Callable[["FileResult"], None],
    bit_depth: int | None,
) -> int:
    """Call `report` with the result of every page of every file, and return how many files failed.

    An error in reading or reporting one file is printed, and the other files are still run.
    """
    read_errors, unreported = list[Exception](), set[Path]()
    bar = output.step(title, len(paths)) if len(paths) > 1 else nullcontext(lambda _: None)
    with bar as advance:

        def on_read_error(error: Exception) -> None:
            output.note(f"error: {error}")
            read_errors.append(error)
            advance(1)

        for item in predictor.predict_paths(paths, bit_depth, on_read_error):
            try:
                report(item)
            except YoloDeployError as error:
                output.note(f"error: {error}")
                unreported.add(item.path)
            if item.frame == item.page.total - 1:
                advance(1)
    return len(read_errors) + len(unreported)


def image_title(item: "FileResult") -> str:
    """Return the line above an image's table, such as "scan.tif, frame 1 (640x480)"."""
    frame = f", frame {item.frame}" if item.page.total > 1 else ""
    height, width = item.image.shape[:2]
    return printable(f"{item.path}{frame} ({width}x{height})")


def exit_on_failures(failures: int, total: int, noun: str) -> None:
    """Exit with status 1 if anything failed. `noun` is a plural, such as "images"."""
    if failures:
        output.note(f"error: {failures} of {total} {noun} failed.")
        raise Exit(1)
