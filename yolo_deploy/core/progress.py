"""Notes and progress from long-running work.

The library calls `note` and `step`. As with logging, the application decides where they go: to the
`yolo_deploy` logger unless it installs another reporter, as the command line does.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

Advance = Callable[[int], None]
"""A function that takes the number of items just finished."""

logger = logging.getLogger("yolo_deploy")


class Reporter(Protocol):
    def note(self, text: str) -> None: ...

    def step(self, title: str, total: int | None) -> AbstractContextManager[Advance]: ...


class LogReporter:
    """Sends notes and the titles of steps to the `yolo_deploy` logger."""

    def note(self, text: str) -> None:
        logger.info("%s", text)

    def step(self, title: str, total: int | None) -> AbstractContextManager[Advance]:
        self.note(title)
        return nullcontext(lambda _: None)


_reporter: Reporter = LogReporter()


def note(text: str) -> None:
    """Tell the user something that is not an error."""
    _reporter.note(text)


def step(title: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Show the progress of a `with` block, which works through `total` items if that is known."""
    return _reporter.step(title, total)


@contextmanager
def reporting_to(reporter: Reporter) -> Iterator[None]:
    """Send the notes and progress of every thread to this reporter, inside a `with` block."""
    global _reporter
    previous, _reporter = _reporter, reporter
    try:
        yield
    finally:
        _reporter = previous
