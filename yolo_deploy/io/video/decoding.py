"""Decode video files and network streams into upright BGR frames.

This uses PyAV, because OpenCV stops silently at corruption and prints the passwords in URLs.
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.redaction import redacted_name
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.video import ffmpeg
from yolo_deploy.io.video.base import TimedFrame, Timeline, Video
from yolo_deploy.io.video.corruption import CorruptionCheck

_SMALL_FRAME = 1280 * 720
_PLAYLISTS = ("hls", "dash")
# These formats' 33-bit clock wraps around every 26.5 hours, which must not count as a gap.
_MPEG, _MPEG_CLOCK_SECONDS = ("hls", "mpeg", "mpegts"), 2**33 / 90_000


class _Orientation(NamedTuple):
    """The rotation and mirroring that make a frame upright.

    Phones store the pixels as the sensor saw them, with a display matrix that rotates them.
    """

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, frame: Any) -> "_Orientation":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        down, across = (b, c) if abs(b) > abs(a) else (d, a)
        return cls(abs(b) > abs(a), -1 if down < 0 else 1, -1 if across < 0 else 1)

    def apply(self, image: Image) -> Image:
        image = image.swapaxes(0, 1) if self.transposed else image
        return np.ascontiguousarray(image[:: self.row_step, :: self.column_step])


class _Pacer:
    """Delays frames so that they come at the video's frame rate.

    A live playlist delivers seconds of video at once. Since a live source keeps only its newest
    frame, nearly all of them would otherwise be dropped, however fast the model.
    """

    def __init__(self, rate: Fraction) -> None:
        self._timeline, self._start = Timeline(rate, longest_gap=2), time.monotonic()

    def wait_for(self, seconds: float | None) -> None:
        time.sleep(max(self._start + self._timeline.advance(seconds) - time.monotonic(), 0))


class FfmpegVideo(Video):
    """A video file or a network stream that FFmpeg decodes."""

    def __init__(self, source: Path | str) -> None:
        self._av, self._source = require("av", "video"), source
        if isinstance(source, Path):
            self.path, self.name = source, str(source)
        else:
            ffmpeg.check_url(source)
            self.name = redacted_name(source)

    def count_frames(self) -> int | None:
        if not self.is_local_file:
            return None
        with ffmpeg.captured_errors() as log, self._open(log) as container:
            return int(container.streams.best("video").frames) or None

    def frames(self) -> Iterator[TimedFrame]:
        with ffmpeg.captured_errors() as log, self._open(log) as container:
            stream = container.streams.best("video")
            if (codec := stream.codec_context) is None:
                raise YoloDeployError(f"{self.name} uses a video codec that FFmpeg cannot decode.")
            is_playlist, was_live = container.format.name in _PLAYLISTS, self.is_live
            self.is_live = not (self.is_local_file or self._is_finite(container))
            if is_playlist and was_live and not self.is_live:
                return  # The broadcast is over, and reading on would replay it from its start.
            self.rate = Fraction(stream.guessed_rate or stream.average_rate or self.rate)
            # Threads gain little on small frames, and stall inference on the same cores.
            is_small = 0 < codec.width * codec.height <= _SMALL_FRAME
            codec.thread_count = threads = 1 if is_small else default_threads()
            # Decoding several frames at once would delay a live one.
            codec.thread_type = "SLICE" if self.is_live else "AUTO"
            converter, format_name = (
                self._av.video.reformatter.VideoReformatter(),
                container.format.name,
            )
            timeline = Timeline(
                self.rate, _MPEG_CLOCK_SECONDS / 2 if format_name in _MPEG else math.inf
            )
            orientation, pacer = None, _Pacer(self.rate)
            try:
                for frame in self._decode(container, stream, log):
                    if orientation is None:
                        orientation = _Orientation.of(frame)
                        aspect = Fraction(stream.sample_aspect_ratio or 1)
                        self.pixel_aspect = 1 / aspect if orientation.transposed else aspect
                    bgr = converter.reformat(frame, format="bgr24", threads=threads)
                    image = orientation.apply(bgr.to_ndarray())
                    if is_playlist and self.is_live:
                        pacer.wait_for(frame.time)
                    seconds = frame.time
                    # AVI stores no presentation times, and B-frames get wrong ones.
                    if format_name == "avi":
                        seconds = frame.dts and float(frame.dts * stream.time_base)
                    yield image, None if self.is_live else timeline.advance(seconds)
            except self._av.FFmpegError as error:
                raise self._error("read", error, log) from None
            finally:
                # PyAV 17 frees a decoder while holding the GIL, which its threads need for
                # logging. Waiting here until they are idle prevents a deadlock.
                codec.flush_buffers()

    def _is_finite(self, container: Any) -> bool:
        has_duration = (container.duration or 0) > 0
        if container.format.name not in _PLAYLISTS:
            return has_duration or (container.size or 0) > 0
        # A playlist's size is that of its text, and one that is still growing may have a duration.
        return has_duration and not ffmpeg.is_growing_playlist(str(self._source))

    def _decode(self, container: Any, stream: Any, log: ffmpeg.Log) -> Iterator[Any]:
        """Yield every frame that can be read, and then raise an error if the file was corrupt."""
        count, check = 0, CorruptionCheck(container, log)
        for packet in self._packets(container):
            check.on_packet(packet, is_video := packet.stream.index == stream.index)
            try:
                frames = packet.decode() if is_video else []
            except self._av.InvalidDataError:
                check.on_undecodable_packet()
                continue
            for frame in frames:
                check.on_frame(frame)
                count += 1
                yield frame
        if not self.is_live and (check.is_corrupt() or not count):
            raise YoloDeployError(
                f"{self.name} is damaged or cut short: {count:,} frames could be read"
                f"{f' of {stream.frames:,}' if stream.frames else ''}."
            )

    def _packets(self, container: Any) -> Iterator[Any]:
        # The MPEG-TS demuxer asks to be called again while it searches for the next valid packet.
        while True:
            with suppress(self._av.error.BlockingIOError):
                yield from container.demux()
                return

    def _open(self, log: ffmpeg.Log) -> Any:
        try:
            container = ffmpeg.open_input(self._source, log)
        except self._av.FFmpegError as error:
            # PyAV's error is not chained, since it holds the whole URL with any password.
            raise self._error("open", error, log) from None
        if not container.streams.video:
            container.close()
            raise YoloDeployError(f"{self.name} holds no video.")
        return container

    def _error(self, verb: str, error: Any, log: ffmpeg.Log) -> YoloDeployError:
        cause = f"{error.strerror}. Is it a whole video file?"
        if not self.is_local_file:
            cause = ffmpeg.describe_network_error(error, log)
        return YoloDeployError(f"cannot {verb} {self.name}: {cause}")
