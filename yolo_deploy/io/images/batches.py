"""Read image files in batches, decoding the next batch while the caller works on this one."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.pixels import UnknownBitDepthError
from yolo_deploy.io.images.reading import Image, Page, read_pages


@dataclass
class ImageBatch:
    """Decoded pages (images or frames) with their paths, and any errors from reading them."""

    paths: list[Path] = field(default_factory=list)
    """The file that each page came from."""
    pages: list[Page] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    """An error for each file that could not be read to its end."""

    @property
    def images(self) -> list[Image]:
        return [page.image for page in self.pages]


def read_batches(
    paths: Sequence[Path], size: int, bit_depth: int | None = None
) -> Iterator[ImageBatch]:
    """Yield every page of every file in order, `size` at a time."""
    pages = _read_ahead(paths, size, bit_depth)
    while items := [*islice(pages, size)]:
        batch = ImageBatch()
        for path, page in items:
            if isinstance(page, Page):
                batch.paths.append(path)
                batch.pages.append(page)
            else:
                batch.errors.append(page)
        yield batch


def _read_ahead(
    paths: Sequence[Path], count: int, bit_depth: int | None
) -> Iterator[tuple[Path, Page | Exception]]:
    """Yield each page or error in order, while threads decode up to `count` files ahead."""

    def start(path: Path) -> Iterator[Page]:
        # Later pages are decoded when their turn comes, so a long file does not fill the memory.
        pages = read_pages(path, bit_depth)
        return chain([next(pages)], pages)

    with ThreadPoolExecutor() as pool:
        started = (pool.submit(start, path) for path in paths)
        ahead = deque(islice(started, count))
        for path in paths:
            ahead += islice(started, 1)
            try:
                for page in ahead.popleft().result():
                    yield path, page
            except UnknownBitDepthError as error:
                advice = "Where files are detected or classified, `bit_depth=` gives their depth."
                yield path, UnknownBitDepthError(f"{error} {advice}")
            except (YoloDeployError, OSError) as error:
                yield path, error
