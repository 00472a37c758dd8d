"""The images and videos in folders and globs."""

import glob
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from yolo_deploy.errors import YoloDeployError

COLOR_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
# HEIC cannot be read. It is listed so that a phone's photos are reported, and not passed over.
SUFFIXES = (*COLOR_SUFFIXES, ".avif", ".heic", ".heif", ".jfif", ".jp2", ".mpo", ".pgm")
_VIDEOS = (
    ".264 .265 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m"
)
VIDEO_SUFFIXES = tuple(_VIDEOS.split())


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
    return files_under(folder, SUFFIXES)


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Through links too, since datasets are put together with them, but not round in circles."""
    found, root, followed = list[Path](), folder.resolve(), set[Path]()

    def is_new(path: Path) -> bool:
        if not path.is_symlink():
            return True
        real = path.resolve()
        is_known = real in followed or real.is_relative_to(root) or root.is_relative_to(real)
        followed.add(real)
        return not is_known

    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [n for n in sorted(folders) if n[0] != "." and is_new(Path(parent, n))]
        found += (Path(parent, name) for name in names)
    return _images_among(found, suffixes)


def _images_among(paths: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    # Hidden files include the ._photo.jpg twins that macOS leaves, which are not images.
    named = (p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())
