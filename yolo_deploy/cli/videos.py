"""The part of `detect` that runs videos: progress, saved copies, Ctrl-C and the summary."""

import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from typer import Exit

from yolo_deploy.cli import output
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Detections
from yolo_deploy.inference.detector import Detector
from yolo_deploy.inference.streaming import Frame, FrameStream
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.saving import ResultFolder
from yolo_deploy.io.video.base import Video
from yolo_deploy.io.video.feeds import Feed
from yolo_deploy.io.video.recording import Recording

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")  # These are strings, as Windows has no SIGHUP.


def detect_videos(
    videos: Sequence[Video],
    detector: Detector,
    report: Callable[[Frame], None],
    folder: ResultFolder | None,
    draw: Callable[[Image, Detections], Image],
) -> int:
    """Run the videos side by side, call `report` with each frame, and return how many failed.

    If there is a `folder`, it gets a copy of each video with the boxes drawn on it.
    """
    recordings: dict[Feed, Recording] = {}
    saved: dict[Feed, Path] = {}
    signals: list[int] = []
    frame_counts, failed, start = Counter[Feed](), list[Feed](), time.monotonic()

    def close_recording(feed: Feed, is_finished: bool, is_whole: bool) -> None:
        if folder and (recording := recordings.pop(feed, None)):
            # A partial recording never overwrites an earlier one, which may be complete.
            recording.close(is_finished=is_finished, overwrite=folder.overwrite and is_whole)
            saved[feed] = recording.path

    def on_exit(feed: Feed, exception_type: object, *_: object) -> None:
        """Close the recording of a video that a signal or an exception has cut short."""
        close_recording(feed, is_finished=exception_type is None, is_whole=False)

    def on_end(feed: Feed, error: BaseException | None) -> None:
        close_recording(feed, is_finished=True, is_whole=error is None and not signals)
        if error:
            if not isinstance(error, YoloDeployError):
                raise error
            output.note(f"error: {error}")
            failed.append(feed)

    with ExitStack() as stack:
        total = _total_frames(videos)
        advance = stack.enter_context(output.step("detecting", total, unit="frames"))
        stream = stack.enter_context(detector.stream_videos(videos, detector.thresholds, on_end))
        signals = stack.enter_context(_stopping_on_signals(stream))
        for frame in stream:
            report(frame)
            if folder:
                if (feed := frame.source) not in recordings:
                    video = videos[feed.position]
                    path = folder.prepare_output_path(_recording_name(video), video.path)
                    recordings[feed] = Recording(path, video, frame.image)
                    stack.push(partial(on_exit, feed))
                recordings[feed].add(draw(frame.image, frame.detections), frame.time)
            frame_counts[frame.source] += 1
            advance(1)
    _print_summary(frame_counts, saved, time.monotonic() - start)
    if signals:
        raise Exit(128 + signals[0])
    return len(failed)


def _recording_name(video: Video) -> str:
    """Return a file name made from the video's own, or from its camera or host and the time."""
    if video.path:
        return f"{video.path.stem}.mp4"
    host = re.sub(r"\W+", "-", video.name.rpartition("://")[2]).strip("-")[:80]
    return f"{'camera-' * host.isdecimal()}{host}-{datetime.now():%Y%m%d-%H%M%S}.mp4"


def _total_frames(videos: Sequence[Video]) -> int | None:
    """Return the number of frames in all the videos, or None if any of them does not say."""
    with suppress(YoloDeployError):  # A file that does not open is reported when its turn comes.
        counts = [video.count_frames() or 0 for video in videos]
        return sum(counts) if all(counts) else None
    return None


@contextmanager
def _stopping_on_signals(stream: FrameStream) -> Iterator[list[int]]:
    """Let Ctrl-C end the stream between two frames, so that the saved videos are finished.

    It yields the list of the signals received. A second Ctrl-C aborts as usual.
    """
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, old_handlers[signal.Signals(number)])
        stream.stop()

    old_handlers = {
        number: signal.getsignal(number)
        for number in signal.Signals
        # Under nohup, a hang-up stays ignored.
        if number.name in _STOP_SIGNALS and signal.getsignal(number) != signal.SIG_IGN
    }
    for number in old_handlers:
        signal.signal(number, stop)
    try:
        yield received
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def _print_summary(frames: Counter[Feed], saved: dict[Feed, Path], seconds: float) -> None:
    for feed in sorted(frames, key=lambda feed: feed.position):
        line = f"{feed.name}: {_count(frames[feed], 'frame')}"
        if feed.is_live:
            line += f", {feed.dropped:,} dropped, {_count(feed.reconnections, 'reconnection')}"
        output.note(f"{line}, saved as {saved[feed]}." if saved else f"{line}.")
    if total := frames.total():
        output.note(f"{_count(total, 'frame')} in {seconds:.1f} s: {total / seconds:.1f} FPS.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
