"""Find the image and video files in folders and glob patterns."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some, shell_quoted
from yolo_deploy.core.redaction import is_url, redacted_name
from yolo_deploy.io.files import local_path

# An annotated image can be saved in these formats, with its source's suffix.
WRITABLE_IMAGE_SUFFIXES = (
    ".bmp",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
# HEIC cannot be read. It is listed so that a phone's photos are reported, and not skipped.
_OTHER_IMAGES = ".apng .avif .gif .heic .heif .jfif .jp2 .mpo .pbm .pgm .pnm"
IMAGE_SUFFIXES = (*WRITABLE_IMAGE_SUFFIXES, *_OTHER_IMAGES.split())
_VIDEOS = (
    ".264 .265 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m"
)
VIDEO_SUFFIXES = tuple(_VIDEOS.split())


def find_images(sources: Iterable[str], suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Expand files, folders and glob patterns into a list of files, in the order given.

    The files of one folder or pattern are sorted by name, and a note counts those that are skipped.
    """
    found: list[Path] = []
    kinds = "images" if suffixes == IMAGE_SUFFIXES else "images or videos"
    for source in sources:
        path = local_path(source)
        if path.is_dir():
            entries = [*path.iterdir()]
        elif path.exists():
            found.append(path)
            continue
        else:
            # Path.glob takes no absolute patterns.
            entries = [*map(Path, glob.glob(source, recursive=True))]  # noqa: PTH207
        matches = sorted(_with_suffix(entries, suffixes))
        skipped_note = _describe_skipped({*entries} - {*matches}, source, kinds)
        if not (matches or entries or path.is_dir()):
            raise YoloDeployError(
                f"{redacted_name(source)} is an address, and only files can be read here. Check "
                "its spelling: `detect` takes addresses such as rtsp://camera/main."
                if is_url(source)
                else f"{path} does not exist and matches no {kinds}. Check the path."
            )
        if not matches:
            verb = "holds" if path.is_dir() else "matches"
            raise YoloDeployError(f"{source} {verb} no {kinds}. {skipped_note}".strip())
        if skipped_note:
            progress.note(f"{source}: {skipped_note}")
        found += matches
    return found


def source_root_folder(source: str) -> Path:
    """Return the folder that holds a named file or folder, or the folder where a glob starts.

    Results mirror the path below this root. As with `cp -r`, that path includes the source's last
    component, so the root of `a/b` is `a`. The root of `.` is `.` itself.
    """
    path = local_path(source)
    if not path.exists():
        path = Path(*takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))
    return path if path.name == ".." else path.parent


def _describe_skipped(skipped: Collection[Path], source: str, kinds: str) -> str:
    """Return sentences about the skipped files and subfolders, or an empty string."""
    folders = sorted(path.name for path in skipped if path.is_dir())
    files = sorted(path.name for path in skipped if not path.is_dir())
    sentences = []
    if files:
        count = "1 file that is" if len(files) == 1 else f"{len(files):,} files that are"
        sentences.append(
            f"Passed over {count} hidden or not named as {kinds}: {list_some(files, 3)}."
        )
    if folders and "**" not in source:
        count = "1 subfolder" if len(folders) == 1 else f"{len(folders):,} subfolders"
        path = local_path(source)
        recursive_glob = Path(glob.escape(str(path)) if path.is_dir() else source, "**")
        sentences.append(
            f"Passed over {count}: {list_some(folders, 3)}. To search subfolders, give "
            f"{shell_quoted(recursive_glob)}."
        )
    return " ".join(sentences)


def images_under(folder: Path) -> list[Path]:
    return files_under(folder, IMAGE_SUFFIXES)


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the visible files in and below a folder that have one of the suffixes, sorted."""
    return sorted(_with_suffix(_walk(folder), suffixes))


def has_files_under(folder: Path, suffixes: Collection[str]) -> bool:
    """Return whether `files_under` would find anything, and stop at the first match."""
    return any(_with_suffix(_walk(folder), suffixes))


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the files in and below a folder, except those in hidden folders.

    Datasets are often assembled from symbolic links, so each linked folder is followed once.
    """
    root, followed = folder.resolve(), set[Path]()

    def is_new(path: Path) -> bool:
        if not path.is_symlink():
            return True
        real = path.resolve()
        is_known = real in followed or real.is_relative_to(root) or root.is_relative_to(real)
        followed.add(real)
        return not is_known

    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [n for n in sorted(folders) if n[0] != "." and is_new(Path(parent, n))]
        yield from (Path(parent, name) for name in names)


def _with_suffix(paths: Iterable[Path], suffixes: Collection[str]) -> Iterator[Path]:
    # Hidden files include the ._photo.jpg files that macOS leaves, which are not images.
    named = (p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith("."))
    return (path for path in named if not path.is_dir())
