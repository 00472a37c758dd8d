"""Video files and network streams, as upright BGR frames.

Through PyAV, because OpenCV hides a damaged file's end and prints the passwords in addresses.
"""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy.errors import YoloDeployError, without_secrets
from yolo_deploy.extras import require
from yolo_deploy.media.images import Image
from yolo_deploy.media.video import Timed, Timeline, Video

TIMEOUT_SECONDS = 10.0
_SMALL_FRAME = 1280 * 720


class _Orientation(NamedTuple):
    """Phones store the pixels as the sensor saw them, and a matrix that turns or mirrors them."""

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

    def upright(self, image: Image) -> Image:
        image = image.swapaxes(0, 1) if self.transposed else image
        return np.ascontiguousarray(image[:: self.row_step, :: self.column_step])


class Encoded(Video):
    def __init__(self, source: Path | str) -> None:
        self._av = require("av", "video")
        self.is_local_file = isinstance(source, Path)
        self._address = f"file:{source}" if self.is_local_file else str(source)
        self.name = str(source)
        if not self.is_local_file:
            self.name = without_secrets(self.name.replace(" ", "%20"))

    def count_frames(self) -> int | None:
        if not self.is_local_file:
            return None
        with self._open() as container:
            return int(container.streams.best("video").frames) or None

    def frames(self) -> Iterator[Timed]:
        with self._open() as container:
            stream = container.streams.best("video")
            if (codec := stream.codec_context) is None:
                raise YoloDeployError(f"{self.name} uses a video codec that FFmpeg cannot decode.")
            has_an_end = (container.duration or 0) > 0 or (container.size or 0) > 0
            self.is_live = not (self.is_local_file or has_an_end)
            self.rate = Fraction(stream.guessed_rate or stream.average_rate or self.rate)
            # Threads gain little on small frames, and stall inference on the same cores.
            is_small = 0 < codec.width * codec.height <= _SMALL_FRAME
            codec.thread_count = threads = 1 if is_small else 0  # Zero is one for each core.
            # Decoding several frames at once would delay a live one.
            codec.thread_type = "SLICE" if self.is_live else "AUTO"
            converter, timeline = self._av.video.reformatter.VideoReformatter(), Timeline(self.rate)
            orientation = None
            try:
                for frame in self._decode(container, stream):
                    if orientation is None:
                        orientation = _Orientation.of(frame)
                        aspect = Fraction(stream.sample_aspect_ratio or 1)
                        self.pixel_aspect = 1 / aspect if orientation.transposed else aspect
                    bgr = converter.reformat(frame, format="bgr24", threads=threads)
                    image = orientation.upright(bgr.to_ndarray())
                    yield image, None if self.is_live else timeline.place(frame.time)
            except self._av.FFmpegError as error:
                raise self._failure("read", error) from None

    def _decode(self, container: Any, stream: Any) -> Iterator[Any]:
        """A file's damage is reported after every frame that can be read."""
        count, is_damaged, end = 0, False, 0.0
        for packet in container.demux():
            # Sound counts too, since it may run on after the picture.
            if (tick := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((tick + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            try:
                frames, is_spoiled = packet.decode(), packet.is_corrupt
            except self._av.InvalidDataError:
                frames, is_spoiled = [], True
            is_damaged |= is_spoiled and count > 0  # A capture may start between key frames.
            count += len(frames)
            yield from frames
        # By time and not by count, since a trimmed file keeps frames that it does not show.
        is_cut = 0 < end < 0.98 * (container.duration or 0) / self._av.time_base - 1
        if not self.is_live and (is_damaged or is_cut or not count):
            raise YoloDeployError(
                f"{self.name} is damaged or cut short: {count:,} frames could be read"
                f"{f' of {stream.frames:,}' if stream.frames else ''}."
            )

    def _open(self) -> Any:
        # Over UDP, a busy reader loses packets and sees smeared frames.
        options = {"rtsp_transport": "tcp"} if self._address.lower().startswith("rtsp") else {}
        timeout = None if self.is_local_file else TIMEOUT_SECONDS
        # Before 19, a tag that is not UTF-8 is an error by default. From 19, the option is gone.
        major = int(self._av.__version__.split(".")[0])
        tags = {"metadata_errors": "replace"} if major < 19 else {}
        try:
            container = self._av.open(self._address, options=options, timeout=timeout, **tags)
        except self._av.FFmpegError as error:
            # Not chained, since PyAV's error holds the whole address.
            raise self._failure("open", error) from None
        if not container.streams.video:
            container.close()
            raise YoloDeployError(f"{self.name} holds no video.")
        return container

    def _failure(self, verb: str, error: Any) -> YoloDeployError:
        reason = "no answer in time" if isinstance(error, self._av.ExitError) else error.strerror
        advice = "Check the address and the login; if it is a file, download it first."
        if self.is_local_file:
            advice = "Is it a whole video file?"
        return YoloDeployError(f"cannot {verb} {self.name}: {reason}. {advice}")
