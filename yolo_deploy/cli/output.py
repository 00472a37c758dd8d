"""Printing for the commands. Results go to standard output, and the rest to standard error."""

import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path

from yolo_deploy.cli.wording import in_cli_words
from yolo_deploy.core.errors import shell_quoted
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.spec import ModelSpec, task_of

_LOG_SECONDS = 10


def note(text: str) -> None:
    print(printable(in_cli_words(text)), file=sys.stderr)


def suggest(*command: object) -> None:
    """Show a command that the user can run next."""
    print(printable(f"  yolo-deploy {' '.join(map(shell_quoted, command))}"), file=sys.stderr)


def suggest_running(spec: ModelSpec, artifact: Path, *flags: str) -> None:
    """Show the command that runs a model on a photograph."""
    task = task_of(spec)
    suggest(task.command, artifact, "photo.jpg", *(("--save", "out") * task.has_boxes), *flags)


class WarningHandler(logging.Handler):
    """Shows the library's logged warnings as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def results_only() -> AbstractContextManager[object]:
    """Send other prints to standard error, since a model's own code may print."""
    return redirect_stdout(sys.stderr)


def printable(text: str) -> str:
    """Escape control characters, so that labels and file names cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Return a table that is never wrapped or cut, whatever the terminal's width.

    The first `text_columns` are aligned to the left, and the numbers after them to the right.
    """
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return cell + space if index < text_columns else space + cell

    return "\n".join("  ".join(map(pad, range(len(line)), line)).rstrip() for line in lines)


@contextmanager
def step(title: str, total: int | None = None, unit: str = "") -> Iterator[Advance]:
    """Show a progress bar on a terminal, or lines in a log. With a unit, show the rate too."""
    if not sys.stderr.isatty():
        note(f"{title}...")
        yield _log_of_progress(total, unit) if unit else lambda _: None
        return
    from rich import progress
    from rich.console import Console

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> str:
            return f"{task.speed or 0:.1f} {unit}/s"

    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    columns += [progress.MofNCompleteColumn()] if total or unit else []
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        *([Rate()] if unit else []),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        identity = bar.add_task(printable(title), total=total)
        yield lambda steps: bar.advance(identity, steps)


def _log_of_progress(total: int | None, unit: str) -> Advance:
    done, done_before, before = 0, 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, done_before, before
        done += steps
        if (seconds := time.monotonic() - before) >= _LOG_SECONDS:
            rate = (done - done_before) / seconds
            note(f"{done:,}{f' of {total:,}' if total else ''} {unit}, {rate:.1f} a second")
            done_before, before = done, time.monotonic()

    return advance
