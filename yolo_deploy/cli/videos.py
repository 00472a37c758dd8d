"""detect, on video files, cameras and addresses."""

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


def detect_videos(
    videos: Sequence[Video],
    detector: Detector,
    results: ResultFolder | None,
    annotate: Callable[[Image, Detections], Image] | None,
    report: Callable[[Frame], None],
) -> int:
    """Run the videos side by side, and return how many failed."""
    recordings: dict[Feed, Recording] = {}
    saved: dict[Feed, Path] = {}
    signals: list[int] = []
    done, failures, start = Counter[Feed](), [], time.monotonic()

    def close(feed: Feed, error: object = None, *_: object, is_whole: bool = False) -> None:
        if results and (recording := recordings.pop(feed, None)):
            # A part of a video never replaces an earlier result, which may be the whole of it.
            recording.close(is_finished=error is None, overwrite=results.overwrite and is_whole)
            saved[feed] = recording.path

    def on_end(feed: Feed, error: BaseException | None) -> None:
        close(feed, is_whole=error is None and not signals)
        if error:
            if not isinstance(error, YoloDeployError):
                raise error
            output.note(f"error: {error}")
            failures.append(feed)

    with ExitStack() as stack:
        advance = stack.enter_context(output.step("detecting", _total(videos), unit="frames"))
        stream = detector.stream_videos(videos, detector.thresholds, on_end)
        signals = stack.enter_context(_stopping_on_signals(stack.enter_context(stream)))
        for frame in stream:
            report(frame)
            if results and annotate:
                if (feed := frame.source) not in recordings:
                    video = videos[feed.position]
                    path = results.place(_file_name(video), video.path)
                    recordings[feed] = Recording(path, video, frame.image)
                    stack.push(partial(close, feed))
                recordings[feed].add(annotate(frame.image, frame.detections), frame.time)
            done[frame.source] += 1
            advance(1)
    _summarize(done, saved, time.monotonic() - start)
    if signals:
        raise Exit(128 + signals[0])
    return len(failures)


def _file_name(video: Video) -> str:
    """Name a recording after its file, or after its camera or host and the time."""
    if video.path:
        return f"{video.path.stem}.mp4"
    words = re.sub(r"\W+", "-", video.name.rpartition("://")[2]).strip("-")[:80]
    return f"{'camera-' * words.isdecimal()}{words}-{datetime.now():%Y%m%d-%H%M%S}.mp4"


def _total(videos: Sequence[Video]) -> int | None:
    """A file that does not open is reported when its turn comes."""
    with suppress(YoloDeployError):
        counts = [video.count_frames() or 0 for video in videos]
        return sum(counts) if all(counts) else None
    return None


@contextmanager
def _stopping_on_signals(stream: FrameStream) -> Iterator[list[int]]:
    """Ctrl-C ends the stream between two frames, so that files are finished. A second aborts."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, before[signal.Signals(number)])
        stream.stop()

    endings = (
        number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
    )
    # Under nohup, a hang-up stays ignored.
    before = {n: signal.getsignal(n) for n in endings if signal.getsignal(n) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, stop)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _summarize(done: Counter[Feed], saved: dict[Feed, Path], seconds: float) -> None:
    for feed in sorted(done, key=lambda feed: feed.position):
        line = f"{feed.name}: {_count(done[feed], 'frame')}"
        if feed.is_live:
            line += f", {feed.dropped:,} dropped, {_count(feed.reconnections, 'reconnection')}"
        output.note(f"{line}, saved as {saved[feed]}." if saved else f"{line}.")
    if done:
        output.note(
            f"{_count(done.total(), 'frame')} in {seconds:.1f} s: {done.total() / seconds:.1f} FPS."
        )


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
