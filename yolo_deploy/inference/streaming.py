"""Run a detector on video, with decoding, inference and the caller's loop in separate threads."""

import math
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from yolo_deploy.core.results import Detections
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.video.base import Video
from yolo_deploy.io.video.feeds import DecodedFrame, End, Feed, Feeds

_JOIN_SECONDS = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """One frame of a video with its boxes, as `Detector.stream` yields it.

    Attributes:
        image: The frame as a BGR array, which the caller may keep.
        detections: The objects in it.
        source: The video that it came from, with its `name`, `position`, `is_live`, `dropped` and
            `reconnections`.
        index: Its number in that video, from 0. Dropped frames leave gaps.
        time: The seconds since that video's first frame.

    Example:
        >>> next(detector.stream("clip.mp4"))
        <Frame: clip.mp4, frame 0 at 0.00 s, <Detections: 3 car>>
    """

    image: Image
    detections: Detections
    source: Feed
    index: int
    time: float

    def __repr__(self) -> str:
        origin = f"{self.source.name}, frame {self.index} at {self.time:.2f} s"
        return f"<Frame: {origin}, {self.detections!r}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the line that `detect` prints as JSON for this frame.

        Returns:
            The "source", "frame", "time", "width" and "height", followed by the keys of
            `Detections.to_dict`.
        """
        height, width = self.image.shape[:2]
        origin = {"source": self.source.name, "frame": self.index, "time": round(self.time, 4)}
        return {**origin, "width": width, "height": height, **self.detections.to_dict()}


Wait = Callable[[], list[Detections]]
"""A function that waits for a batch, and returns the boxes of each image."""
Submit = Callable[[list[Image]], Wait]
"""A function that starts a batch."""
OnEnd = Callable[[Feed, BaseException | None], None]
"""A function that is called as a video ends, with the error that ended it if there was one."""


def raise_error(_: Feed, error: BaseException | None) -> None:
    """Raise the error that ended a video. This is the default `OnEnd`."""
    if error:
        raise error


class FrameStream(Iterator[Frame]):
    """An iterator over the frames of several videos, with their boxes.

    Its threads end when it is exhausted, fails, is closed or is dropped.

    Attributes:
        sources: The videos, in the order in which they were given.
    """

    def __init__(self, videos: Sequence[Video], submit: Submit, batch: int, on_end: OnEnd) -> None:
        # The thread has no reference to this object, so dropping the stream can end the thread.
        self._worker, self._on_end = _InferenceWorker(videos, submit, batch), on_end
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
        """End the loop after the frames in progress. Any thread or signal handler may call this."""
        self._worker.feeds.stop()

    def __enter__(self) -> "FrameStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _StartedBatch(NamedTuple):
    items: list[DecodedFrame | End]
    """Its frames, and the ends of videos among them. It is empty once the stream is over."""
    wait: Wait | None
    """This is None if there are no frames among the items."""


class _InferenceWorker:
    """A thread that takes decoded frames and starts their batches, a little ahead of the caller."""

    def __init__(self, videos: Sequence[Video], submit: Submit, batch: int) -> None:
        # Between them, the videos' decoders buffer two batches of frames.
        self.feeds = Feeds(videos, 2 * math.ceil(batch / len(videos)) + 1)
        self._submit, self._batch = submit, batch
        self._started = queue.SimpleQueue[_StartedBatch | BaseException]()
        # A live result grows stale as it waits, so only files run more than one batch ahead.
        batches_ahead = 2 if all(video.is_local_file for video in videos) else 1
        self._may_start = threading.Semaphore(batches_ahead)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def next_batch(self) -> list[Frame | End]:
        """Return the next batch's frames, or an empty list when the stream is over.

        The caller's thread waits for the GPU, so that the worker can meanwhile start another batch.
        """
        batch = self._started.get()
        if isinstance(batch, BaseException):
            raise batch
        # A live frame would grow stale behind this batch, so it is taken only after the wait.
        is_live = any(feed.is_live for feed in self.feeds.feeds)
        if not is_live:
            self._may_start.release()
        results = iter(batch.wait() if batch.wait else ())
        if is_live:
            self._may_start.release()
        return [
            Frame(item.image, next(results), item.feed, item.number, item.seconds)
            if isinstance(item, DecodedFrame)
            else item
            for item in batch.items
        ]

    def close(self) -> None:
        self.feeds.stop()
        self._may_start.release()
        if threading.current_thread() is not self._thread:
            self._thread.join()
            self.feeds.join(_JOIN_SECONDS)

    def _run(self) -> None:
        try:
            while self._may_start.acquire() and (items := self.feeds.take(self._batch)):
                images = [item.image for item in items if isinstance(item, DecodedFrame)]
                self._started.put(_StartedBatch(items, self._submit(images) if images else None))
        except BaseException as error:  # It is raised again in the caller's thread.
            self._started.put(error)
        self._started.put(_StartedBatch([], None))
