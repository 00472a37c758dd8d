"""Choose the kind of Video for a source: a file, a camera, a URL or an iterable of images."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import existing_file, local_path
from yolo_deploy.io.finding import IMAGE_SUFFIXES
from yolo_deploy.io.images.reading import EncodedImage
from yolo_deploy.io.video.base import Camera, ImageFile, ImageSequence, Video
from yolo_deploy.io.video.decoding import FfmpegVideo

_ADDRESS = re.compile(r"(?!file:)[a-z][a-z0-9+]+://", re.IGNORECASE)
_CAMERA = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")


def is_stream(source: str) -> bool:
    """Return whether a source is a URL, or a camera's number or device that names no file."""
    is_camera = _CAMERA.fullmatch(source) and not (Path(source).is_file() or Path(source).is_dir())
    return bool(is_camera or _ADDRESS.match(source))


def as_video(source: Any) -> Video:
    """Return the Video for a source. Its frames are not read yet."""
    if isinstance(source, int):
        return Camera(str(source))
    if isinstance(source, str) and is_stream(source):
        return FfmpegVideo(source) if _ADDRESS.match(source) else Camera(source)
    if isinstance(source, str | os.PathLike):
        path = existing_file(local_path(source))
        return ImageFile(path) if path.suffix.lower() in IMAGE_SUFFIXES else FfmpegVideo(path)
    if isinstance(source, Iterable) and not _is_single_image(source):
        return ImageSequence(source)
    raise YoloDeployError(
        "a stream's source must be a video file, a camera's number, an address or an iterable of "
        f"images, not {type(source).__name__}."
    )


def _is_single_image(source: object) -> bool:
    """Return whether an iterable is one image, whose items would be rows or bytes."""
    return isinstance(source, EncodedImage) or getattr(source, "ndim", 4) < 4
