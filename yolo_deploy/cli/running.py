"""What detect and classify share."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Exit, Option

from yolo_deploy.cli import output
from yolo_deploy.core.errors import YoloDeployError

if TYPE_CHECKING:
    from yolo_deploy.inference.classifier import Classifier
    from yolo_deploy.inference.detector import Detector
    from yolo_deploy.io.images.reading import Page

Opened = TypeVar("Opened", "Detector", "Classifier")

BitDepth = Annotated[
    int | None,
    Option(metavar="N", min=8, max=16, help="The bits in use in 16-bit images that do not say."),
]


def open_model(
    kind: type[Opened],
    model: str,
    weights: Path | None,
    names: Path | None,
    spec: Path | None,
    **options: Any,
) -> Opened:
    """Open a Detector or a Classifier with its own `options`, on any back end."""
    with output.results_only():
        return kind(model, weights=weights, names=names, spec=spec, **options)


def for_each_image(
    title: str,
    paths: Sequence[Path],
    runner: "Detector | Classifier",
    report: Callable[[Path, "Page", Any], None],
    bit_depth: int | None,
) -> int:
    """Run every page of every file, and return how many files failed.

    A file that fails is reported, and the rest are done.
    """
    from yolo_deploy.io.images.batches import read_batches

    unread, unsaved = 0, set[Path]()
    bar = output.step(title, len(paths)) if len(paths) > 1 else nullcontext(lambda _: None)
    with bar as advance:
        for batch in read_batches(paths, runner.runner.batch, bit_depth):
            errors = list(batch.errors)
            results: list[Any] = runner(batch.images)
            for path, page, result in zip(batch.paths, batch.pages, results, strict=True):
                try:
                    report(path, page, result)
                except YoloDeployError as error:
                    errors.append(error)
                    unsaved.add(path)
            for problem in errors:
                output.note(f"error: {problem}")
            unread += len(batch.errors)
            advance(len(batch.errors) + sum(page.number == page.total - 1 for page in batch.pages))
    return unread + len(unsaved)


def page_title(path: Path, page: "Page") -> str:
    frame = f", frame {page.number}" if page.total > 1 else ""
    return output.printable(f"{path}{frame} ({page.image.shape[1]}x{page.image.shape[0]})")


def exit_on_failures(failures: int, total: int, things: str) -> None:
    if failures:
        output.note(f"error: {failures} of {total} {things} failed.")
        raise Exit(1)
