"""From what a user names to a Video."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import existing_file
from yolo_deploy.media.decoding import Encoded
from yolo_deploy.media.video import Arrays, Camera, Video

_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_CAMERA = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")


def is_stream(source: str) -> bool:
    """A camera's number or device, or an address. A file or folder of that name comes first."""
    is_camera = _CAMERA.fullmatch(source) and not (Path(source).is_file() or Path(source).is_dir())
    return bool(is_camera or _ADDRESS.match(source))


def as_video(source: Any) -> Video:
    if isinstance(source, int):
        return Camera(str(source))
    if isinstance(source, str) and source.startswith("file://"):
        source = Path(unquote(source.removeprefix("file://")))
    if isinstance(source, str) and is_stream(source):
        return Encoded(source) if _ADDRESS.match(source) else Camera(source)
    if isinstance(source, str | os.PathLike):
        return Encoded(existing_file(source))
    if isinstance(source, Iterable) and not (isinstance(source, np.ndarray) and source.ndim < 4):
        return Arrays(source)
    raise YoloDeployError(
        "a stream's source must be a video file, a camera's number, an address or an iterable of "
        f"images, not {type(source).__name__}."
    )
