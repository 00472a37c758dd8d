"""Decoding, inference and the caller's own work, each in its own thread."""

import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from yolo_deploy.core.results import Detections
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.video.base import Video
from yolo_deploy.io.video.feeds import DecodedFrame, End, Feed, Feeds

_JOIN_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image
    detections: Detections
    source: Feed
    index: int
    """In its source, from 0. Dropped frames leave gaps."""
    time: float
    """Seconds since its source's first frame."""


Pending = Callable[[], list[Detections]]
Submit = Callable[[list[Image]], Pending]
"""Starts a batch, and returns a function that waits for its boxes."""
OnEnd = Callable[[Feed, BaseException | None], None]


def raise_failure(_: Feed, error: BaseException | None) -> None:
    if error:
        raise error


class FrameStream(Iterator[Frame]):
    """It stops when it ends, fails, is closed or is dropped."""

    def __init__(self, videos: Sequence[Video], submit: Submit, batch: int, on_end: OnEnd) -> None:
        self._worker, self._on_end = _Worker(videos, submit, batch), on_end
        self.sources = self._worker.feeds.feeds
        self._ready: Iterator[Frame | End] = iter(())
        self.close = weakref.finalize(self, self._worker.close)

    def __next__(self) -> Frame:
        try:
            while self.close.alive:
                for item in self._ready:
                    if isinstance(item, Frame):
                        return item
                    self._on_end(*item)
                if not (batch := self._worker.next_batch()):
                    break
                self._ready = iter(batch)
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopIteration

    def stop(self) -> None:
        """End after the frames already taken. Safe from a signal handler or another thread."""
        self._worker.feeds.stop()

    def __enter__(self) -> "FrameStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Worker:
    def __init__(self, videos: Sequence[Video], submit: Submit, batch: int) -> None:
        self.feeds = Feeds(videos, 2 * -(-batch // len(videos)) + 1)
        self._submit, self._batch = submit, batch
        self._results = queue.SimpleQueue[Any]()
        # A result that waits grows stale, so only files are worked more than one batch ahead.
        self._room = threading.Semaphore(2 if all(video.is_local_file for video in videos) else 1)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def next_batch(self) -> list[Frame | End]:
        """The wait for the GPU is here, so that the worker can meanwhile start the next batch."""
        result: tuple[list[DecodedFrame | End], Pending] | BaseException = self._results.get()
        if isinstance(result, BaseException):
            raise result
        items, wait = result
        # A live frame that queued behind this batch would grow stale, so it is taken afterwards.
        is_live = any(feed.is_live for feed in self.feeds.feeds)
        if not is_live:
            self._room.release()
        found = iter(wait())
        if is_live:
            self._room.release()
        return [_frame(i, next(found)) if isinstance(i, DecodedFrame) else i for i in items]

    def close(self) -> None:
        self.feeds.stop()
        self._room.release()
        if threading.current_thread() is not self._thread:
            self._thread.join()
            self.feeds.join(_JOIN_SECONDS)

    def _run(self) -> None:
        try:
            while self._room.acquire() and (items := self.feeds.take(self._batch)):
                images = [item.image for item in items if isinstance(item, DecodedFrame)]
                self._results.put((items, self._submit(images) if images else list))
        except BaseException as error:  # It is raised again in the caller's thread.
            self._results.put(error)
        self._results.put(([], list))


def _frame(picture: DecodedFrame, found: Detections) -> Frame:
    return Frame(picture.image, found, picture.feed, picture.number, picture.seconds)
