"""Write frames to an H.264 MP4 file."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

import cv2

from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.io.files import PathLike, checked_output_path, create_unique_file
from yolo_deploy.io.images.inputs import as_host_image
from yolo_deploy.io.images.reading import Image, ImageSource
from yolo_deploy.io.video.base import Timeline

_TIME_BASE = Fraction(1, 90_000)
_MAX_GAP_SECONDS = 6 * 3600  # MP4 holds a frame's duration in 31 bits, which is 6.6 hours.
_BT601 = 6  # OpenCV converts to this color space, and players would assume BT.709 for HD frames.
_MIN_FPS, _MAX_FPS = 0.001, 10_000


class VideoFormat(Protocol):
    """The nominal frame rate and the pixel aspect ratio, as a `Video` has them."""

    rate: Fraction
    pixel_aspect: Fraction


class VideoWriter:
    """Write images to an H.264 MP4 file, with no sound.

    The first image sets the video's size, and later ones are resized to it. The file gets its
    final name when the writer is closed. Until then it is NAME.unfinished.mp4, which plays even if
    the process is killed. If no image is written, no file is made.

    Args:
        path: The file to write. Its name must end in .mp4.
        fps: The frame rate. It sets the timing of images that are written without a `time`.
        overwrite: Whether to replace a file that already has this name. If an exception ends the
            `with` block, that file is kept anyway, and the new one gets a numeric suffix.

    Attributes:
        path: The file's path. After closing, it includes any numeric suffix that was added.

    Raises:
        YoloDeployError: The file exists or cannot be written, or PyAV is not installed.

    Example:
        >>> with detector.stream("clip.mp4") as frames, yd.VideoWriter("boxes.mp4") as video:
        ...     for frame in frames:
        ...         video.write(yd.draw(frame.image, frame.detections), frame.time)
    """

    def __init__(self, path: PathLike, fps: float = 30, *, overwrite: bool = False) -> None:
        require("av", "video")
        if not _MIN_FPS <= fps <= _MAX_FPS:
            raise YoloDeployError(f"`fps=` must be from {_MIN_FPS} to {_MAX_FPS:,}, not {fps}.")
        if Path(path).suffix.lower() != ".mp4":
            raise YoloDeployError(f"{path} must end in .mp4, since videos are written as MP4.")
        self.path = checked_output_path(path, ()).absolute()
        if self.path.exists() and not overwrite:
            raise YoloDeployError(f"{path} exists. Choose another name, or add `overwrite=True`.")
        self.rate, self.pixel_aspect = Fraction(float(fps)).limit_denominator(1001), Fraction(1)
        self._overwrite, self._is_closed = overwrite, False
        self._recording: Recording | None = None

    def write(self, image: ImageSource, time: float | None = None, *, rgb: bool = False) -> None:
        """Add one frame.

        Args:
            image: Any image that a `Detector` accepts.
            time: The frame's time in seconds, such as a stream's `frame.time`. The video starts at
                the first frame's time. By default a frame follows the last one by 1 / `fps`.
            rgb: Whether an array or a channels-last tensor is in RGB order instead of BGR.

        Raises:
            YoloDeployError: The image is unusable, the disk is full or the writer is closed.
        """
        if self._is_closed:
            raise YoloDeployError(f"the VideoWriter of {self.path} is closed.")
        if time is not None and not math.isfinite(time):
            raise YoloDeployError(f"`time=` must be a number of seconds, not {time}.")
        pixels = as_host_image(image, rgb)
        self._recording = self._recording or Recording(self.path, self, pixels)
        try:
            self._recording.add(pixels, None if time is None else float(time))
        except YoloDeployError:
            self._is_closed = True  # FFmpeg cannot go on after a failed write.
            raise

    def close(self) -> None:
        """Finish the file and give it its final name. Closing it again does nothing."""
        was_closed, self._is_closed = self._is_closed, True
        if self._recording and not was_closed:
            self._recording.close(is_finished=True, overwrite=self._overwrite)
            self.path = self._recording.path

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # An incomplete video never replaces an existing file, which may be the complete one.
        self._overwrite &= error_type is None
        self.close()


class Recording:
    """An MP4 file that is being encoded. It takes its frame size from `first_frame`.

    It is written as a fragmented MP4, NAME.unfinished.mp4, which plays even if the process dies.
    """

    def __init__(self, path: Path, video: VideoFormat, first_frame: Image) -> None:
        self._av, self.path, self._last_pts = require("av", "video"), path, -1
        self._timeline, self._has_failed = Timeline(video.rate, _MAX_GAP_SECONDS), False
        height, width = first_frame.shape[:2]
        self._size = (width + width % 2, height + height % 2)  # Chroma comes in 2x2 blocks.
        options = {
            "movflags": "hybrid_fragmented",
            "frag_duration": "2000000",
            "flush_packets": "1",
        }
        self._unfinished = create_unique_file(
            path.with_name(f"{path.stem}.unfinished{path.suffix}")
        )
        self._file = self._av.open(f"file:{self._unfinished}", "w", "mp4", options)
        settings = {"preset": "ultrafast", "crf": "23"}
        self._stream = stream = self._file.add_stream("libx264", video.rate, settings)
        codec = stream.codec_context
        codec.width, codec.height = self._size
        stream.time_base = codec.time_base = _TIME_BASE
        codec.colorspace = _BT601
        codec.sample_aspect_ratio = video.pixel_aspect
        codec.thread_type, codec.thread_count = "AUTO", default_threads()

    def add(self, image: Image, seconds: float | None) -> None:
        """Encode a frame at its own time, so that gaps and a varying rate play correctly."""
        if image.shape[1::-1] != self._size:
            image = cv2.resize(image, self._size)  # type: ignore[assignment]
        planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = self._av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self._last_pts = max(
            round(self._timeline.advance(seconds) / _TIME_BASE), self._last_pts + 1
        )
        frame.pts, frame.time_base = self._last_pts, _TIME_BASE
        self._encode(frame)

    def close(self, is_finished: bool, overwrite: bool = True) -> None:
        """Close the file, and rename it to its final name if `is_finished`.

        Without `overwrite`, a name that is taken gets a numeric suffix, and `path` is updated.
        """
        if self._has_failed:  # FFmpeg crashes on any write after it failed to write the header.
            return
        self._encode(None)
        if is_finished:
            self.path = self._unfinished.replace(
                self.path if overwrite else create_unique_file(self.path)
            )

    def _encode(self, frame: Any) -> None:
        """Encode and write a frame. None flushes the encoder and closes the file."""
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
