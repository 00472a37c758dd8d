"""ModelSpec: all that is needed to use an artifact. It travels inside the artifact."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Literal, get_args

from yolo_deploy.core.errors import YoloDeployError, one_of

FORMAT_VERSION = 1.1
"""A file of format 1 lacks `numbers_are_names`, and always has a number as `max_detections`."""

MAX_SIDE = 8192
MAX_CLASSES = 10_000
MAX_HEADS = 8
MAX_ANCHORS = 16
MAX_DETECTIONS = 65_536
MAX_BATCH = 1024
MAX_LABEL = 256
MAX_METADATA = 16 << 20

DEFAULT_ROWS = 1000
"""The boxes that outputs of fixed shape hold, unless the spec sets another limit."""
MORE_CANDIDATES = -1
"""The class in the last, unused row of an engine's outputs when NMS had no room for all of an
image's candidates, so that the weakest boxes may be missing."""

INPUT = "images"
LIMIT_INPUT = "max_det"
THRESHOLD_INPUTS = ("confidence", "iou", "agnostic")
DETECTION_OUTPUTS = ("num_dets", "det_boxes", "det_scores", "det_classes")
CLASSIFIER_OUTPUT = "probabilities"

# The position of a kind in this list is its number in the kernels and in stored engines.
HeadKind = Literal[
    "yolo", "new_coords", "gaussian", "region", "detection", "yolov5", "yolox", "distances"
]
Fit = Literal["stretch", "letterbox", "rounded-letterbox", "corner", "crop"]
Color = Literal["rgb", "bgr", "gray"]
Precision = Literal["fp32", "fp16", "int8"]
Task = Literal["detect", "classify"]
Size = int | str | tuple[int, int]


def values_per_box(kind: HeadKind, classes: int, bins: int = 1) -> int:
    """Coordinates (a Gaussian head pairs each with its uncertainty), objectness and classes."""
    if kind == "distances":
        return 4 * bins + classes
    return (9 if kind == "gaussian" else 5) + classes


def detection_layouts(rows: int) -> list[tuple[str, tuple[int, ...]]]:
    """The type of each of DETECTION_OUTPUTS, and its shape for one image."""
    return [("int32", (1,)), ("float32", (rows, 4)), ("float32", (rows,)), ("int32", (rows,))]


def parse_size(size: Size) -> tuple[int, int]:
    """Width and height from 416, "416", "640x384" or (640, 384)."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"(\d{1,9})(?:[x\u00d7](\d{1,9}))?", text.strip().lower())
    if not match:
        raise YoloDeployError(f"size {text!r} is neither N nor WIDTHxHEIGHT, as in 416 or 640x384.")
    return int(match[1]), int(match[2] or match[1])


def nearest_size(width: int, height: int, step: int) -> str:
    """In multiples of `step`, as --size takes it."""
    return "x".join(str(max(round(side / step), 1) * step) for side in (width, height))


def check_batch(batch: int) -> None:
    if not 1 <= batch <= MAX_BATCH:
        raise YoloDeployError(f"batch must be between 1 and {MAX_BATCH:,}, not {batch}.")


def check_max_det(max_det: int | None) -> None:
    if max_det is not None and not (
        isinstance(max_det, Integral) and 1 <= max_det <= MAX_DETECTIONS
    ):
        raise YoloDeployError(
            f"max_det must be a whole number from 1 to {MAX_DETECTIONS:,}, not {max_det}."
        )


@dataclass(frozen=True)
class Head:
    """One raw output of the network, and how its values become boxes."""

    kind: HeadKind
    grid_width: int
    grid_height: int
    anchors: tuple[tuple[float, float], ...]
    """Width and height in input pixels. A head with no anchors has its unit of length here:
    the input's size for YOLOv1, and a cell's for `yolox` and `distances`."""
    scale_xy: float = 1.0
    bins: int = 1
    """Above 1, each of a `distances` head's four sides is a softmax over 0 to bins - 1."""

    def values(self, classes: int) -> int:
        return values_per_box(self.kind, classes, self.bins)

    def output_values(self, classes: int) -> int:
        """For one image. A YOLOv1 cell's boxes share their classes."""
        if self.kind == "detection":
            return self.cells * classes + 5 * self.slots
        return self.slots * self.values(classes)

    @property
    def cells(self) -> int:
        return self.grid_width * self.grid_height

    @property
    def slots(self) -> int:
        """The boxes that this head predicts, numbered by anchor, then row, then column."""
        return len(self.anchors) * self.cells


@dataclass(frozen=True)
class Thresholds:
    confidence: float = 0.25
    iou: float = 0.45
    agnostic: bool = False
    max_det: int | None = None
    """A caller's own limit on the boxes of one image. A model's is ModelSpec.max_detections."""

    def __post_init__(self) -> None:
        for name, value in (("confidence", self.confidence), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise YoloDeployError(f"{name} must be between 0 and 1, not {value}.")
        check_max_det(self.max_det)

    def override(
        self,
        confidence: float | None,
        iou: float | None,
        agnostic: bool | None,
        max_det: int | None = None,
    ) -> "Thresholds":
        return Thresholds(
            self.confidence if confidence is None else float(confidence),
            self.iou if iou is None else float(iou),
            self.agnostic if agnostic is None else bool(agnostic),
            self.max_det if max_det is None else max_det,
        )

    def as_inputs(self) -> dict[str, float]:
        values = (self.confidence, self.iou, float(self.agnostic))
        return dict(zip(THRESHOLD_INPUTS, values, strict=True))


@dataclass(frozen=True)
class ModelSpec:
    name: str
    width: int
    height: int
    labels: tuple[str, ...]
    heads: tuple[Head, ...]
    task: Task = "detect"
    color: Color = "rgb"
    pixel_scale: float = 1 / 255
    fit: Fit = "stretch"
    pad_value: float = 0.5
    precision: Precision = "fp32"
    best_class: bool = False
    """A box takes its best class alone, where Darknet reports it under each class that passes."""
    distance_exponent: float | None = None
    """NMS compares IoU - (d²/c²)^exponent with the threshold; None is plain IoU."""
    max_detections: int | None = None
    """The rows of the outputs. With None they grow to hold every box, except on a GPU."""
    thresholds: Thresholds = Thresholds()
    scoring_thresholds: Thresholds = Thresholds(0.005, 0.45)
    """The thresholds at which this model's family reports AP."""
    numbers_are_names: bool = False
    """Whether the labels are all numbers that are real names, as a digit detector's are."""

    def __post_init__(self) -> None:
        # A later version's task, head or fit is refused here by name, and never misread.
        for field, value, choices in (
            ("precision", self.precision, Precision),
            ("task", self.task, Task),
            ("color", self.color, Color),
            ("fit", self.fit, Fit),
            *(("a head's kind", head.kind, HeadKind) for head in self.heads),
        ):
            if value not in get_args(choices):
                raise YoloDeployError(
                    f"{field} must be {one_of(get_args(choices))}, not {value!r}."
                )
        if hasattr(self.max_detections, "dtype"):  # JSON and ONNX take no NumPy integer.
            object.__setattr__(self, "max_detections", int(self.rows))
        if min(self.width, self.height) < 1:
            raise YoloDeployError(f"the size of {self.name} must be at least 1x1.")
        for what, count, limit in (
            ("pixels a side", max(self.width, self.height), MAX_SIDE),
            ("classes", len(self.labels), MAX_CLASSES),
            ("characters in a label", max(map(len, self.labels), default=0), MAX_LABEL),
            ("heads", len(self.heads), MAX_HEADS),
            (
                "anchors in a head",
                max((len(h.anchors) for h in self.heads), default=0),
                MAX_ANCHORS,
            ),
            ("detections", self.rows, MAX_DETECTIONS),
            ("class scores", self.slots * len(self.labels), 2**31 - 1),
        ):
            if count > limit:
                raise YoloDeployError(f"{self.name} has {count:,} {what}; the limit is {limit:,}.")

    @property
    def has_names(self) -> bool:
        return self.numbers_are_names or self.labels != index_labels(len(self.labels))

    def with_names(self, names: Sequence[str]) -> "ModelSpec":
        """Return this spec with class names that its user or its source gave."""
        labels = tuple(names)
        return replace(self, labels=labels, numbers_are_names=all(map(str.isdecimal, labels)))

    @property
    def rows(self) -> int:
        """The rows of outputs whose shape is fixed, and the fewest of those that grow."""
        return DEFAULT_ROWS if self.max_detections is None else self.max_detections

    @property
    def most_boxes(self) -> int:
        """The most boxes that one image can give."""
        return self.max_detections or MAX_DETECTIONS

    def with_fixed_rows(self) -> "ModelSpec":
        """Return this spec as a GPU runs it, where outputs cannot grow."""
        return replace(self, max_detections=self.rows)

    def with_room_for(self, max_det: int | None) -> "ModelSpec":
        """Return this spec with outputs that hold at least this many boxes on every back end."""
        return replace(self, max_detections=max_det) if (max_det or 0) > self.rows else self

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3

    @property
    def slots(self) -> int:
        return sum(head.slots for head in self.heads)

    @property
    def head_names(self) -> tuple[str, ...]:
        return tuple(f"head{index}" for index in range(len(self.heads)))

    @property
    def network_outputs(self) -> tuple[str, ...]:
        return self.head_names or (CLASSIFIER_OUTPUT,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return DETECTION_OUTPUTS if self.heads else (CLASSIFIER_OUTPUT,)

    def to_json(self) -> str:
        fields = {"format": FORMAT_VERSION, **asdict(self)}
        for thresholds in (fields["thresholds"], fields["scoring_thresholds"]):
            del thresholds["max_det"]
        text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
        return text.encode(errors="replace").decode()  # A file's name need not be valid text.

    @classmethod
    def from_json(cls, text: str, source: object, needs_labels: bool = True) -> "ModelSpec":
        """An engine's spec has no labels when they are too long for the engine's name."""
        if len(text) > MAX_METADATA:
            raise YoloDeployError(
                f"the model description in {source} is over the limit of {MAX_METADATA >> 20} MiB."
            )
        try:
            fields = json.loads(text)
            if (version := fields.pop("format")) > FORMAT_VERSION:
                raise YoloDeployError(
                    f"{source} has format {version}, and this yolo-deploy reads up to "
                    f"{FORMAT_VERSION}. Upgrade yolo-deploy."
                )
            heads = [Head(**head) for head in fields["heads"]]
            nested = {
                "labels": tuple(fields["labels"]),
                "heads": tuple(
                    replace(head, anchors=tuple((w, h) for w, h in head.anchors)) for head in heads
                ),
                "thresholds": Thresholds(**fields["thresholds"]),
                "scoring_thresholds": Thresholds(**fields["scoring_thresholds"]),
            }
            return _sound(cls(**(fields | nested)), needs_labels)
        except (
            ArithmeticError,
            AttributeError,
            KeyError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            raise YoloDeployError(
                f"the model description in {source} is damaged ({error!r}). Export it again."
            ) from error


def _sound(spec: ModelSpec, needs_labels: bool) -> ModelSpec:
    """JSON can put any value in any field."""
    counts = [spec.width, spec.height, spec.rows]
    numbers = [spec.pixel_scale, spec.pad_value, spec.distance_exponent or 0]
    for head in spec.heads:
        counts += [head.grid_width, head.grid_height, head.bins, len(head.anchors)]
        numbers += [head.scale_xy, *(side for anchor in head.anchors for side in anchor)]
    if not (
        all(type(count) is int and count > 0 for count in counts)
        and all(map(math.isfinite, numbers))
        and all(isinstance(text, str) for text in (spec.name, *spec.labels))
        and (spec.labels or not needs_labels)
        and spec.pixel_scale > 0
        and bool(spec.heads) == (spec.task == "detect")
    ):
        raise ValueError("a field has an impossible value")
    return spec


def index_labels(classes: int) -> tuple[str, ...]:
    """The labels of a model that came with no names."""
    return tuple(map(str, range(classes)))
