"""From what a user names to a Video."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import existing_file, local_path
from yolo_deploy.io.finding import SUFFIXES
from yolo_deploy.io.video.base import Arrays, Camera, ImageFile, Video
from yolo_deploy.io.video.decoding import Encoded

_ADDRESS = re.compile(r"(?!file:)[a-z][a-z0-9+]+://", re.IGNORECASE)
_CAMERA = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")


def is_stream(source: str) -> bool:
    """A camera's number or device, or an address. A file or folder of that name comes first."""
    is_camera = _CAMERA.fullmatch(source) and not (Path(source).is_file() or Path(source).is_dir())
    return bool(is_camera or _ADDRESS.match(source))


def as_video(source: Any) -> Video:
    if isinstance(source, int):
        return Camera(str(source))
    if isinstance(source, str) and is_stream(source):
        return Encoded(source) if _ADDRESS.match(source) else Camera(source)
    if isinstance(source, str | os.PathLike):
        path = existing_file(local_path(source))
        return ImageFile(path) if path.suffix.lower() in SUFFIXES else Encoded(path)
    if isinstance(source, Iterable) and not (isinstance(source, np.ndarray) and source.ndim < 4):
        return Arrays(source)
    raise YoloDeployError(
        "a stream's source must be a video file, a camera's number, an address or an iterable of "
        f"images, not {type(source).__name__}."
    )
