"""detect, on video files, cameras and addresses."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from typer import Exit

from yolo_deploy.cli import output
from yolo_deploy.detections import Detections
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.feeds import Feed
from yolo_deploy.media.images import Image
from yolo_deploy.media.recording import Recording
from yolo_deploy.media.video import Video
from yolo_deploy.runtime.detector import Detector
from yolo_deploy.runtime.streaming import Frame, FrameStream


def detect_videos(
    videos: Sequence[Video],
    detector: Detector,
    targets: Sequence[Path],
    annotate: Callable[[Image, Detections], Image] | None,
    report: Callable[[Frame], None],
) -> int:
    """Returns how many failed. With `annotate`, `targets` has a file for each video."""
    recordings: dict[Feed, Recording] = {}
    done, failures, start = Counter[Feed](), [], time.monotonic()

    def close(feed: Feed, error: object = None, *_: object) -> None:
        if feed in recordings:
            recordings.pop(feed).close(is_finished=error is None)

    def on_end(feed: Feed, error: BaseException | None) -> None:
        close(feed)
        if error:
            if not isinstance(error, YoloDeployError):
                raise error
            output.note(f"error: {error}")
            failures.append(feed)

    with ExitStack() as stack:
        advance = stack.enter_context(output.task("detecting", _total(videos), unit="frames"))
        stream = detector.stream_videos(videos, detector.thresholds, on_end, output)
        signals = stack.enter_context(_stopping_on_signals(stack.enter_context(stream)))
        for frame in stream:
            report(frame)
            if annotate:
                if (feed := frame.source) not in recordings:
                    recordings[feed] = Recording(
                        targets[feed.position], videos[feed.position], frame.image
                    )
                    stack.push(partial(close, feed))
                recordings[feed].add(annotate(frame.image, frame.detections), frame.time)
            done[frame.source] += 1
            advance(1)
    _summarize(done, targets, time.monotonic() - start)
    if signals:
        raise Exit(128 + signals[0])
    return len(failures)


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


def _summarize(done: Counter[Feed], targets: Sequence[Path], seconds: float) -> None:
    for feed in sorted(done, key=lambda feed: feed.position):
        line = f"{feed.name}: {_count(done[feed], 'frame')}"
        if feed.is_live:
            line += f", {feed.dropped:,} dropped, {_count(feed.reconnections, 'reconnection')}"
        output.note(f"{line}, saved as {targets[feed.position]}." if targets else f"{line}.")
    if done:
        output.note(
            f"{_count(done.total(), 'frame')} in {seconds:.1f} s: {done.total() / seconds:.1f} FPS."
        )


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
