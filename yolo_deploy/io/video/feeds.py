"""Decode several videos at once, each in its own thread, and hand out their frames in batches."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.video.base import Video, make_names_unique

MAX_OPEN_FILES = 16
RETRY_SECONDS = (0.25, 8.0)  # The first and longest waits of the reconnection backoff.


@dataclass(eq=False)
class Feed:
    """One video source, with its counts of dropped frames and reconnections."""

    name: str
    position: int
    """The index of the source among those given."""
    is_live: bool = False
    dropped: int = 0
    reconnections: int = 0


class DecodedFrame(NamedTuple):
    feed: Feed
    image: Image
    number: int
    seconds: float


class End(NamedTuple):
    """Marks the end of a source, with the error that ended it if there was one."""

    feed: Feed
    error: BaseException | None


class Feeds:
    """Reads several videos in background threads, and serves their frames round-robin.

    A file is read at most `read_ahead` frames ahead, and loses none. A live source keeps only its
    newest frame, and reconnects when the connection is lost.
    """

    def __init__(self, videos: Sequence[Video], read_ahead: int) -> None:
        make_names_unique(videos)
        self.feeds = [Feed(video.name, position) for position, video in enumerate(videos)]
        self._videos = dict(zip(self.feeds, videos, strict=True))
        self._read_ahead = read_ahead
        self._changed, self._stopped = threading.Condition(), False
        self._buffers = {feed: deque[DecodedFrame | End]() for feed in self.feeds}
        self._threads: list[threading.Thread] = []
        self._round_robin = deque[Feed]()
        files = [feed for feed in self.feeds if self._videos[feed].is_local_file]
        self._waiting = deque(files[MAX_OPEN_FILES:])
        with self._changed:
            for feed in self.feeds:
                if feed not in self._waiting:
                    self._start(feed)

    def take(self, limit: int) -> list[DecodedFrame | End]:
        """Wait for one item, and return it with any others that are ready, up to `limit`.

        The list is empty once every source has ended, or after `stop`.
        """
        taken: list[DecodedFrame | End] = []
        with self._changed:
            while self._round_robin and len(taken) < limit and not self._stopped:
                if item := self._next_item():
                    taken.append(item)
                elif taken:
                    break
                else:
                    self._changed.wait()
            self._changed.notify_all()
        return taken

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def join(self, seconds: float) -> None:
        """Wait at most this long for the threads. One blocked on the network may outlive it."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _next_item(self) -> DecodedFrame | End | None:
        """Return the next item that is ready, or None.

        A file that has no frame ready is waited for, and other files do not overtake it. The frames
        of files therefore come in the same order on every run.
        """
        files = (feed for feed in self._round_robin if self._videos[feed].is_local_file)
        next_file = next(files, None)
        for feed in self._round_robin:
            if self._buffers[feed] and (feed is next_file or not self._videos[feed].is_local_file):
                self._round_robin.remove(feed)
                if not isinstance(item := self._buffers[feed].popleft(), End):
                    self._round_robin.append(feed)
                elif feed is next_file and self._waiting:
                    self._start(self._waiting.popleft())
                return item
        return None

    def _start(self, feed: Feed) -> None:
        self._round_robin.append(feed)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threading.Thread(target=self._run, args=(feed,), daemon=True))
        self._threads[-1].start()

    def _run(self, feed: Feed) -> None:
        failure = None
        try:
            self._read(feed)
        except BaseException as error:  # It is raised again in the caller's thread.
            failure = error
        with self._changed:
            self._buffers[feed].append(End(feed, failure))
            self._changed.notify_all()

    def _read(self, feed: Feed) -> None:
        """Queue a source's frames until it ends, reconnecting if it is live."""
        video, number, start = self._videos[feed], 0, None
        wait, is_disconnected = RETRY_SECONDS[0], False
        while not self._stopped:
            cause = "it ended."
            try:
                frames: Any = video.frames()
                with closing(frames):
                    for image, seconds in frames:
                        if is_disconnected:
                            feed.reconnections += 1
                            wait, is_disconnected = RETRY_SECONDS[0], False
                            progress.note(f"{feed.name} is back.")
                        start = start or time.monotonic()
                        seconds = time.monotonic() - start if seconds is None else seconds
                        if not self._put(DecodedFrame(feed, image, number, seconds)):
                            return
                        number += 1
            except YoloDeployError as error:
                # A source that never gave a frame has a wrong URL or password, so give up on it.
                if not (video.is_live and number):
                    raise
                cause = str(error)
            if not video.is_live:
                return
            if not number:
                raise YoloDeployError(f"{feed.name} opens, but gives no frames.")
            if not is_disconnected:
                progress.note(f"Reconnecting to {feed.name}: {cause}")
            with self._changed:
                self._changed.wait_for(lambda: self._stopped, wait)
            wait, is_disconnected = min(2 * wait, RETRY_SECONDS[1]), True

    def _put(self, frame: DecodedFrame) -> bool:
        """Queue a frame, and return whether reading should go on."""
        feed, buffer = frame.feed, self._buffers[frame.feed]
        with self._changed:
            feed.is_live = self._videos[feed].is_live
            if feed.is_live:
                feed.dropped += len(buffer)
                buffer.clear()
            self._changed.wait_for(lambda: len(buffer) < self._read_ahead or self._stopped)
            buffer.append(frame)
            self._changed.notify_all()
        return not self._stopped
