"""Run a model over many files: sort images from videos, choose a batch and yield the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.registry import choose_backend, model_format
from yolo_deploy.core.cpu import allowed_cores
from yolo_deploy.io.finding import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_images, source_root_folder
from yolo_deploy.io.images.batches import read_batches
from yolo_deploy.io.images.reading import Image, Page

if TYPE_CHECKING:
    from yolo_deploy.io.video.base import Video

OnError = Callable[[Exception], object]

_MAX_AUTOMATIC_BATCH = 16
# A larger batch is slower to start, which pays only if there are several batches to run.
_MIN_BATCHES = 4


@dataclass(frozen=True, eq=False, repr=False)
class FileResult:
    """A model's result for an image file, or for one page of it, as `predict_files` yields it.

    Attributes:
        path: The file.
        page: The decoded image, with its number in the file and the file's total of pages.
        result: Its `Detections` or its `Classification`.

    Example:
        >>> next(detector.predict_files("street.jpg"))
        <FileResult: street.jpg, frame 0, <Detections: 2 person, 1 dog>>
    """

    path: Path
    page: Page
    result: Any

    @property
    def image(self) -> Image:
        """The decoded pixels, as a BGR array."""
        return self.page.image

    @property
    def frame(self) -> int:
        """The number of the page or frame in its file, from 0."""
        return self.page.number

    def __repr__(self) -> str:
        return f"<FileResult: {self.path}, frame {self.frame}, {self.result!r}>"

    def to_dict(self, **options: Any) -> dict[str, Any]:
        """Return the line that `detect` or `classify` prints as JSON.

        Args:
            **options: The arguments of the result's own `to_dict`, such as a classifier's `count`.

        Returns:
            The "source", "frame", "width" and "height", followed by the result's own keys.
        """
        height, width = self.image.shape[:2]
        origin = {"source": str(self.path), "frame": self.frame, "width": width, "height": height}
        return {**origin, **self.result.to_dict(**options)}


@dataclass
class FoundSources:
    """The image files and the videos that a list of sources names."""

    images: list[Path] = field(default_factory=list)
    videos: list["Video"] = field(default_factory=list)
    roots: list[Path] = field(default_factory=list)
    """The base folder of each path or glob pattern. Saved results mirror the paths below it."""

    @property
    def files(self) -> list[Path]:
        return [*self.images, *(video.path for video in self.videos if video.path)]


def find_sources(sources: Iterable[str]) -> FoundSources:
    """Expand files, folders, glob patterns, camera numbers and URLs, in the order given."""
    # A classifier uses this module too, and starts sooner without the video modules.
    from yolo_deploy.io.video.sources import as_video, is_stream

    found = FoundSources()
    for source in sources:
        if is_stream(source):
            found.videos.append(as_video(source))
            continue
        found.roots.append(source_root_folder(source))
        for path in find_images([source], IMAGE_SUFFIXES + VIDEO_SUFFIXES):
            if path.suffix.lower() in VIDEO_SUFFIXES:
                found.videos.append(as_video(path))
            else:
                found.images.append(path)
    return found


def choose_batch(model: Any, options: RunOptions, images: int, videos: int) -> int | None:
    """Return the batch size for these numbers of inputs, or None to leave it to the back end.

    A batch has a frame of each video or, on a CPU, an image for each core. An engine already has
    its largest batch, and a batch in `options` is always kept.
    """
    if options.batch is not None or model_format(model) == "engine":
        return options.batch
    if videos:
        return min(videos, _MAX_AUTOMATIC_BATCH)
    if model_format(model) == "onnx" and choose_backend(model, options)[1].gpu is None:
        cores = options.threads or allowed_cores()
        return max(min(cores, images // _MIN_BATCHES, _MAX_AUTOMATIC_BATCH), 1)
    return None


def predict_pages(
    predict: Callable[[list[Image]], Sequence[Any]],
    paths: Sequence[Path],
    batch_size: int,
    bit_depth: int | None,
    on_error: OnError | None,
) -> Iterator[FileResult]:
    """Yield a result for every page of every file. A batch's read errors come after its results."""
    for batch in read_batches(paths, batch_size, bit_depth):
        yield from map(FileResult, batch.paths, batch.pages, predict(batch.images))
        for error in batch.errors:
            if on_error is None:
                raise error
            on_error(error)
