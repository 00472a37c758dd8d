"""Image files in batches, the next being decoded while the caller works on this one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.images import Image, read_image


@dataclass
class Batch:
    paths: list[Path] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    """One for each file that was left out."""


def read_batches(paths: Sequence[Path], size: int) -> Iterator[Batch]:
    with ThreadPoolExecutor() as pool:
        ahead = [(path, pool.submit(read_image, path)) for path in paths[:size]]
        for stop in range(size, len(paths) + size, size):
            current, batch = ahead, Batch()
            ahead = [(path, pool.submit(read_image, path)) for path in paths[stop : stop + size]]
            for path, reading in current:
                try:
                    batch.images.append(reading.result())
                    batch.paths.append(path)
                except (YoloDeployError, OSError) as error:
                    batch.errors.append(error)
            yield batch
