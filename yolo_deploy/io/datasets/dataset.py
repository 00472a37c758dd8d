"""The one shape that every dataset format is read into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.reading import Image, read_image

Split = Literal["train", "val"]


@dataclass(frozen=True)
class Annotation:
    class_id: int
    xywh: tuple[float, float, float, float]
    """Left, top, width and height: in pixels, or in fractions if the sample says so."""
    area: float | None = None
    """Decides whether the object counts as small, medium or large. By default the box's."""
    is_crowd: bool = False
    """Finding it earns nothing and missing it costs nothing."""


@dataclass(frozen=True)
class Sample:
    path: Path
    objects: list[Annotation]
    size: tuple[int, int] | None = None
    """The width and height that the labels were made for, where the format states them."""
    is_normalized: bool = False

    @classmethod
    def of_class(cls, path: Path, class_id: int) -> "Sample":
        """For a classifier: one object that fills the image."""
        return cls(path, [Annotation(class_id, (0.0, 0.0, 1.0, 1.0))], is_normalized=True)

    def read(self) -> Image:
        image = read_image(self.path)
        height, width = image.shape[:2]
        if self.size not in (None, (width, height)):
            raise YoloDeployError(
                f"{self.path} is {width}x{height} when upright, but its labels are for "
                f"{'x'.join(map(str, self.size or ()))}. Was it resized or rotated since?"
            )
        return image

    def objects_in_pixels(self, image: Image) -> list[Annotation]:
        """In pixels. Only the decoded image tells its upright size."""
        if not self.is_normalized:
            return self.objects
        height, width = image.shape[:2]
        boxes = ((truth.class_id, *truth.xywh) for truth in self.objects)
        return [
            Annotation(c, (x * width, y * height, w * width, h * height)) for c, x, y, w, h in boxes
        ]


@dataclass(frozen=True)
class Dataset:
    source: Path
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    classes_are_ordered: bool = True
    """False where the format has names alone, so a model's indices mean nothing to it."""
    parents: frozenset[int] = frozenset()
    """Classes that other classes are kinds of."""
    has_names: bool = True
    """False if the dataset gives only a count of classes, which are then called 0, 1, 2..."""
    has_boxes: bool = True
    """False for a classification dataset, whose samples each have one class and no real box."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the labels were read."""

    @classmethod
    def unlabelled(cls, source: Path, images: Iterable[Path]) -> "Dataset":
        return cls(source, (), tuple(Sample(image, []) for image in images))

    def __post_init__(self) -> None:
        if missing := [sample.path for sample in self.samples if not sample.path.is_file()]:
            raise YoloDeployError(
                f"{len(missing)} images of {self.source} are missing, such as {missing[0]}."
            )

    @cached_property
    def present_classes(self) -> set[int]:
        return {truth.class_id for sample in self.samples for truth in sample.objects}

    @property
    def leaf_classes(self) -> list[int]:
        """All classes but parents with no objects, such as the project's name from Roboflow."""
        return sorted({*range(len(self.classes))} - (self.parents - self.present_classes))


def missing_labels_note(images: Sequence[Path]) -> tuple[str, ...]:
    """Return a note about images that have no label file, for `Dataset.notes`."""
    if not images:
        return ()
    return (f"Images with no label file are backgrounds: {len(images):,}, such as {images[0]}",)


def without_repeats(dataset: Dataset) -> Dataset:
    """Return the dataset with each box of an image once, and a note if any was repeated."""
    samples = tuple(replace(s, objects=[*dict.fromkeys(s.objects)]) for s in dataset.samples)
    pairs = zip(dataset.samples, samples, strict=True)
    repeats = [old.path for old, new in pairs for _ in old.objects[len(new.objects) :]]
    if not repeats:
        return dataset
    note = f"Repeated boxes count once: {len(repeats):,} are left out, as in {repeats[0].name}."
    return replace(dataset, samples=samples, notes=(*dataset.notes, note))
