"""The images and videos in folders and globs."""

import glob
from collections.abc import Collection, Iterable
from pathlib import Path

from yolo_deploy.errors import YoloDeployError

COLOR_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
SUFFIXES = (*COLOR_SUFFIXES, ".jfif", ".pgm")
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
    visible = (p for p in folder.rglob("*") if "/." not in f"/{p.relative_to(folder).as_posix()}")
    return _images_among(visible)


def _images_among(paths: Iterable[Path], suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    # Hidden files include the ._photo.jpg twins that macOS leaves, which are not images.
    named = (p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())
