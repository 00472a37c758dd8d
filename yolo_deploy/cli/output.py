"""Results go to standard output; notes and progress go to standard error."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout

from yolo_deploy.progress import Advance


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def suggest(*command: object) -> None:
    note(f"  yolo-deploy {shlex.join(map(str, command))}")


def suggest_running(task: str, artifact: object) -> None:
    suggest(task, artifact, "photo.jpg", *(("--save", "out") if task == "detect" else ()))


def results_only() -> AbstractContextManager[object]:
    """A model's own code may print, and standard output is for results."""
    return redirect_stdout(sys.stderr)


def printable(text: str) -> str:
    """Labels and file names must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Never wrapped or cut, whatever the terminal's width. Numbers come after the text columns."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return cell + space if index < text_columns else space + cell

    return "\n".join("  ".join(map(pad, range(len(line)), line)).rstrip() for line in lines)


@contextmanager
def task(title: str, total: int | None = None) -> Iterator[Advance]:
    """A progress bar on a terminal, and one line in a log."""
    if not sys.stderr.isatty():
        note(f"{title}...")
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    columns += [progress.MofNCompleteColumn()] if total else []
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        identity = bar.add_task(printable(title), total=total)
        yield lambda steps: bar.advance(identity, steps)
