"""The one shape that every dataset format is read into."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.images import Image, read_image


@dataclass(frozen=True)
class Truth:
    class_id: int
    xywh: tuple[float, float, float, float]
    area: float
    """Decides whether the object counts as small, medium or large."""
    is_crowd: bool = False


@dataclass(frozen=True)
class Sample:
    path: Path
    objects: list[Truth]
    size: tuple[int, int] | None = None
    """The width and height that the labels were made for, where the format states them."""

    def read(self) -> Image:
        image = read_image(self.path)
        height, width = image.shape[:2]
        if self.size not in (None, (width, height)):
            raise YoloDeployError(
                f"{self.path} is {width}x{height} when upright, but its labels are for "
                f"{'x'.join(map(str, self.size or ()))}. Was it resized or rotated since?"
            )
        return image


@dataclass(frozen=True)
class Dataset:
    source: Path
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]

    @cached_property
    def present_classes(self) -> set[int]:
        return {truth.class_id for sample in self.samples for truth in sample.objects}
