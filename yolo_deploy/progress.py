"""How long work tells its caller what it is doing."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

Advance = Callable[[int], None]
"""Takes the number of steps just done."""


class Reporter(Protocol):
    def note(self, text: str) -> None: ...

    def task(self, title: str, total: int | None) -> AbstractContextManager[Advance]: ...


class LogReporter:
    """For callers from Python: everything goes to the `yolo_deploy` logger."""

    def note(self, text: str) -> None:
        logging.getLogger("yolo_deploy").info("%s", text)

    def task(self, title: str, total: int | None) -> AbstractContextManager[Advance]:
        self.note(title)
        return nullcontext(lambda _: None)
