"""Any image that a user has, as upright 8-bit BGR."""

import glob
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike, existing_file

Image = NDArray[np.uint8]


class DeviceArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


ImageSource = PathLike | NDArray[Any] | DeviceArray

COLOR_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
SUFFIXES = (*COLOR_SUFFIXES, ".jfif", ".pgm")
_VIDEOS = (
    ".264 .265 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m"
)
VIDEO_SUFFIXES = tuple(_VIDEOS.split())


def read_image(path: PathLike) -> Image:
    return decode_image(existing_file(path).read_bytes(), path)


def decode_image(content: bytes, name: object) -> Image:
    try:
        # IMREAD_COLOR applies the EXIF rotation, and converts grey, alpha and 16 bits.
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise YoloDeployError(
            f"{name} is damaged, too large, or not an image of a supported type "
            f"({', '.join(SUFFIXES)})."
        )
    return np.asarray(image, np.uint8)


def as_image(source: ImageSource) -> Image:
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if not isinstance(source, np.ndarray):
        raise YoloDeployError(
            f"an image must be a path or a NumPy array in BGR order, not {type(source).__name__}."
        )
    pixels = source[..., None] if source.ndim == 2 else source
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise YoloDeployError(
            f"an image must have the shape (height, width, 3), not {source.shape}. "
            "Give several images as a list."
        )
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise YoloDeployError(f"an image must hold uint8 values, 0 to 255, not {pixels.dtype}.")
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]


def find_images(sources: Iterable[str], suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    """Files, folders and globs in the order given, each folder or glob in order of name."""
    found: list[Path] = []
    for source in sources:
        path = Path(source)
        if path.is_dir():
            matches = _images_among(path.iterdir(), suffixes)
        elif path.exists():
            matches = [path]
        else:
            # Path.glob takes no absolute patterns.
            named = glob.glob(source, recursive=True)  # noqa: PTH207
            matches = _images_among(map(Path, named), suffixes)
        if not matches:
            kinds = "images" if suffixes == SUFFIXES else "images or videos"
            deep = Path(glob.escape(source), "**")
            raise YoloDeployError(
                f"{source} holds no {kinds}. To search its subfolders, give '{deep}'."
                if path.is_dir()
                else f"{source} does not exist and matches no {kinds}. Check the path."
            )
        found += matches
    return found


def images_under(folder: Path) -> list[Path]:
    visible = (p for p in folder.rglob("*") if "/." not in f"/{p.relative_to(folder).as_posix()}")
    return _images_among(visible)


def _images_among(paths: Iterable[Path], suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    # Hidden files include the ._photo.jpg twins that macOS leaves, which are not images.
    named = (p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())
