"""Annotated frames as an H.264 MP4 file."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.io.files import create_new
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.video.base import Timeline, Video

_TICK = Fraction(1, 90_000)
_LONGEST_GAP = 6 * 3600  # Seconds. MP4 counts a frame's ticks in 31 bits, which is 6.6 hours.
_BT601 = 6  # OpenCV converts by it, and players would guess BT.709 for a large picture.


class Recording:
    """Written in fragments under another name, so that even a kill leaves a file that plays."""

    def __init__(self, path: Path, video: Video, first: Image) -> None:
        self._av, self.path, self._tick = require("av", "video"), path, -1
        self._timeline, self._has_failed = Timeline(video.rate, _LONGEST_GAP), False
        height, width = first.shape[:2]
        self._size = (width + width % 2, height + height % 2)  # Chroma comes in 2x2 blocks.
        options = {
            "movflags": "hybrid_fragmented",
            "frag_duration": "2000000",
            "flush_packets": "1",
        }
        self._unfinished = create_new(path.with_name(f"{path.stem}.unfinished{path.suffix}"))
        self._file = self._av.open(f"file:{self._unfinished}", "w", "mp4", options)
        settings = {"preset": "ultrafast", "crf": "23"}
        self._stream = stream = self._file.add_stream("libx264", video.rate, settings)
        codec = stream.codec_context
        codec.width, codec.height = self._size
        stream.time_base = codec.time_base = _TICK
        codec.colorspace = _BT601
        codec.sample_aspect_ratio = video.pixel_aspect
        codec.thread_type, codec.thread_count = "AUTO", default_threads()

    def add(self, image: Image, seconds: float) -> None:
        """Frames keep their own times, so dropped ones and a varying rate play true."""
        if image.shape[1::-1] != self._size:
            image = cv2.resize(image, self._size)  # type: ignore[assignment]
        planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = self._av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self._tick = max(round(self._timeline.place(seconds) / _TICK), self._tick + 1)
        frame.pts, frame.time_base = self._tick, _TICK
        self._encode(frame)

    def close(self, is_finished: bool, overwrite: bool = True) -> None:
        """End the file, and give it its name if it is finished.

        Without `overwrite`, a name that is taken gets a number, and `path` is updated to match.
        """
        if self._has_failed:  # FFmpeg crashes if it is given more after its header has failed.
            return
        self._encode(None)
        if is_finished:
            self.path = self._unfinished.replace(self.path if overwrite else create_new(self.path))

    def _encode(self, frame: Any) -> None:
        try:
            self._file.mux(self._stream.encode(frame))
            if frame is None:
                self._file.close()
        except self._av.FFmpegError as error:
            self._has_failed, part = True, self._unfinished
            if part.exists() and not part.stat().st_size:
                part.unlink()
            kept = f" What was written is in {part}." if part.exists() else ""
            raise YoloDeployError(f"cannot write {self.path}: {error.strerror}.{kept}") from error
