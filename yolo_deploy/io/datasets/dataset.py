"""The Dataset, Sample and Annotation types, which every dataset format is read into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Literal, NamedTuple

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.reading import Image, read_image

Split = Literal["train", "val"]

BOXES, MASKS, KEYPOINTS, ROTATED_BOXES = "bbox", "segm", "keypoints", "obb"
"""The values of `iou_type`: the kinds of label that AP can compare, by the evaluator's names."""

MAX_COORDINATE = 1e6
"""No image is this large, and a polygon takes memory in proportion to its perimeter."""


class Rle(NamedTuple):
    """A mask in COCO's compressed run-length encoding."""

    width: int
    height: int
    counts: bytes


@dataclass(frozen=True)
class Annotation:
    """One labelled object. It has more than a box only if it was read for a task that needs it."""

    class_id: int
    xywh: tuple[float, float, float, float]
    """The box's left, top, width and height, in pixels unless its sample is normalized."""
    area: float | None = None
    """The area that makes the object small, medium or large for AP. None means the box's area."""
    is_crowd: bool = False
    """Whether AP ignores the object, so that it does not matter if a model finds or misses it."""
    polygons: tuple[tuple[float, ...], ...] = ()
    """The parts of its outline, or the corners of its rotated box, each as x, y, x, y..."""
    rle: Rle | None = None
    keypoints: tuple[float, ...] = ()
    """The x, y and visibility of each keypoint in turn. A visibility of 0 means no label."""

    @classmethod
    def around(cls, class_id: int, polygon: Sequence[float], keep_polygon: bool) -> "Annotation":
        """Return the object whose box is the smallest upright one around a polygon."""
        xs, ys = polygon[::2], polygon[1::2]
        box = (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
        return cls(class_id, box, polygons=(tuple(polygon),) if keep_polygon else ())

    @property
    def has_shape(self) -> bool:
        return bool(self.polygons or self.rle or any(v > 0 for v in self.keypoints[2::3]))

    def scaled(self, width: int, height: int) -> "Annotation":
        """Return the object in pixels, given that it is in fractions of this width and height."""

        def times(values: Sequence[float], *factors: int) -> tuple[float, ...]:
            return tuple(value * factor for value, factor in zip(values, cycle(factors)))

        x, y, w, h = self.xywh
        return Annotation(
            self.class_id,
            (x * width, y * height, w * width, h * height),
            polygons=tuple(times(polygon, width, height) for polygon in self.polygons),
            keypoints=times(self.keypoints, width, height, 1),
        )


@dataclass(frozen=True)
class Sample:
    """One image file and its labelled objects."""

    path: Path
    objects: list[Annotation]
    size: tuple[int, int] | None = None
    """The width and height that the labels were made for, where the format states them."""
    is_normalized: bool = False
    """Whether the boxes are in fractions of the image's width and height."""

    @classmethod
    def of_class(cls, path: Path, class_id: int) -> "Sample":
        """Return a classification sample, stored as one object that fills the image."""
        return cls(path, [Annotation(class_id, (0.0, 0.0, 1.0, 1.0))], is_normalized=True)

    def read(self) -> Image:
        """Decode the image, and check that it has the size that its labels were made for."""
        image = read_image(self.path)
        height, width = image.shape[:2]
        if self.size not in (None, (width, height)):
            raise YoloDeployError(
                f"{self.path} is {width}x{height} when upright, but its labels are for "
                f"{'x'.join(map(str, self.size or ()))}. Was it resized or rotated since?"
            )
        return image

    def objects_in_pixels(self, image: Image) -> list[Annotation]:
        """Return the objects in pixels, using the size of `image` after its EXIF rotation."""
        if not self.is_normalized:
            return self.objects
        height, width = image.shape[:2]
        return [annotation.scaled(width, height) for annotation in self.objects]


@dataclass(frozen=True)
class Dataset:
    """One split of a dataset: its class names and its labelled images."""

    source: Path
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    classes_are_ordered: bool = True
    """False if the format has only class names, so that classes cannot be matched by index."""
    supercategories: frozenset[int] = frozenset()
    """The indices of the classes that are the supercategory of another class."""
    has_names: bool = True
    """False if the dataset gives only a count of classes, which are then called 0, 1, 2..."""
    has_boxes: bool = True
    """False for a classification dataset, whose samples each have one class and no real box."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the labels were read."""
    keypoint_sigmas: tuple[float, ...] = ()
    """Each keypoint's sigma for OKS, if the dataset gives its own."""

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
        """The indices of the classes that have at least one object."""
        return {annotation.class_id for sample in self.samples for annotation in sample.objects}

    @property
    def leaf_classes(self) -> list[int]:
        """The indices of all classes except the supercategories that have no objects.

        Roboflow adds such a supercategory, named after the project, to its COCO exports.
        """
        return sorted({*range(len(self.classes))} - (self.supercategories - self.present_classes))


def missing_labels_note(images: Sequence[Path]) -> tuple[str, ...]:
    """Return a note about images that have no label file, for `Dataset.notes`."""
    if not images:
        return ()
    return (f"Images with no label file are backgrounds: {len(images):,}, such as {images[0]}",)


def drop_duplicate_boxes(dataset: Dataset) -> Dataset:
    """Return the dataset without duplicate boxes, with a note if there were any.

    A detector finds an object only once, so each copy of its box would count as a miss.
    """
    samples = tuple(replace(s, objects=[*dict.fromkeys(s.objects)]) for s in dataset.samples)
    pairs = zip(dataset.samples, samples, strict=True)
    duplicates = [old.path for old, new in pairs for _ in old.objects[len(new.objects) :]]
    if not duplicates:
        return dataset
    note = (
        f"Repeated boxes count once: {len(duplicates):,} are left out, as in {duplicates[0].name}."
    )
    return replace(dataset, samples=samples, notes=(*dataset.notes, note))
