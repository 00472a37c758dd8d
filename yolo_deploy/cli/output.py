"""Printing for the commands. Results go to standard output, and the rest to standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_deploy.cli.wording import to_cli_syntax
from yolo_deploy.core.errors import shell_quoted
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.terminal import printable

if TYPE_CHECKING:
    from yolo_deploy.core.spec import ModelSpec

_LOG_INTERVAL_SECONDS = 10


def note(text: str) -> None:
    print(printable(to_cli_syntax(text)), file=sys.stderr)


def suggest(*command: object) -> None:
    """Show a command that the user can run next."""
    print(printable(f"  yolo-deploy {' '.join(map(shell_quoted, command))}"), file=sys.stderr)


def suggest_running(spec: "ModelSpec", artifact: Path, *flags: str) -> None:
    """Show the command that runs a model on a photograph."""
    from yolo_deploy.core.spec import task_of

    task = task_of(spec)
    suggest(task.command, artifact, "photo.jpg", *(("--save", "out") * task.has_boxes), *flags)


class WarningHandler(logging.Handler):
    """Shows the library's logged warnings as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def stdout_to_stderr() -> AbstractContextManager[object]:
    """Send other prints to standard error, since a model's own code may print."""
    return redirect_stdout(sys.stderr)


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
        task_id = bar.add_task(printable(title), total=total)
        yield lambda steps: bar.advance(task_id, steps)


def _log_of_progress(total: int | None, unit: str) -> Advance:
    done, done_at_last_log, last_log_time = 0, 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, done_at_last_log, last_log_time
        done += steps
        if (seconds := time.monotonic() - last_log_time) >= _LOG_INTERVAL_SECONDS:
            rate = (done - done_at_last_log) / seconds
            note(f"{done:,}{f' of {total:,}' if total else ''} {unit}, {rate:.1f} a second")
            done_at_last_log, last_log_time = done, time.monotonic()

    return advance
