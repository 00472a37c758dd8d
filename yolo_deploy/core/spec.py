"""ModelSpec: everything that is needed to use an exported model. It is stored inside the file."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import msgspec

from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.registry import Registry

if TYPE_CHECKING:
    from yolo_deploy.graph.heads.base import HeadDecoder
    from yolo_deploy.tasks.base import Task

FORMAT_VERSION = 2

MAX_INPUT_DIM = 8192
MAX_CLASSES = 10_000
MAX_HEADS = 8
MAX_ANCHORS = 16
MAX_DETECTIONS = 65_536
MAX_BATCH = 1024
MAX_LABEL = 256
MAX_METADATA = 16 << 20

DEFAULT_ROWS = 1000
"""How many boxes fit in outputs of fixed shape, unless the spec sets another limit."""
MORE_CANDIDATES = -1
"""The class in the last, unused row of an engine's outputs when NMS had no room for all of an
image's candidates, so that the weakest boxes may be missing."""

INPUT = "images"
LIMIT_INPUT = "max_det"
THRESHOLD_INPUTS = ("confidence", "iou", "agnostic")
BOX_OUTPUTS = ("num_dets", "det_boxes", "det_scores", "det_classes")

TASKS = Registry["Task"]("task", "yolo_deploy.tasks", "TASK")
DECODERS = Registry["HeadDecoder"]("a head's kind", "yolo_deploy.graph.heads", "DECODER")

Fit = Literal["stretch", "letterbox", "rounded-letterbox", "corner", "crop", "antialiased-crop"]
"""How an image is resized. "letterbox" is Darknet's, which truncates the resized size, and
"rounded-letterbox" is Ultralytics', which rounds it. Both centre the image. "corner" is YOLOX's,
which puts it at the top left, and "crop" is a centre crop. "antialiased-crop" is the centre crop of
Ultralytics' classifiers, which resize with Pillow's filter first."""
CROPPING_FITS = ("crop", "antialiased-crop")
Color = Literal["rgb", "bgr", "gray"]
Precision = Literal["fp32", "fp16", "int8"]
Size = int | str | tuple[int, int]

# These limits are checked when a spec is read from a file.
_Count = Annotated[int, msgspec.Meta(gt=0)]
_NOT_EMPTY = msgspec.Meta(min_length=1)


def check_batch(batch: int) -> None:
    if not isinstance(batch, Integral):
        raise YoloDeployError(f"`batch=` must be a whole number, not {batch!r}.")
    if not 1 <= batch <= MAX_BATCH:
        raise YoloDeployError(f"`batch=` must be between 1 and {MAX_BATCH:,}, not {batch}.")


def check_max_det(max_det: int | None) -> None:
    if max_det is not None and not (
        isinstance(max_det, Integral) and 1 <= max_det <= MAX_DETECTIONS
    ):
        raise YoloDeployError(
            f"`max_det=` must be a whole number from 1 to {MAX_DETECTIONS:,}, not {max_det}."
        )


@dataclass(frozen=True)
class Head:
    """One raw output of a detection network.

    Attributes:
        kind: The name of the decoder that turns its values into boxes, such as "yolo".
        grid_width: The number of cells in a row.
        grid_height: The number of cells in a column.
        anchors: The width and height of each anchor, in input pixels. An anchor-free head stores
            the unit of its box sizes here: the input's size for YOLOv1, and otherwise the stride.
        scale_xy: Darknet's `scale_x_y`, which lets a box's centre reach the edges of its cell.
        bins: The number of DFL bins (`reg_max`). Above 1, the distance to each edge of a box is a
            softmax over the lengths 0 to bins - 1.
    """

    kind: str
    grid_width: _Count
    grid_height: _Count
    anchors: Annotated[tuple[tuple[float, float], ...], _NOT_EMPTY]
    scale_xy: float = 1.0
    bins: _Count = 1

    @property
    def decoder(self) -> "HeadDecoder":
        return DECODERS[self.kind]

    @property
    def cells(self) -> int:
        return self.grid_width * self.grid_height

    @property
    def predictions(self) -> int:
        """The number of boxes that it predicts. They are ordered by anchor, row and column."""
        return len(self.anchors) * self.cells

    def values_per_box(self, classes: int) -> int:
        return self.decoder.values_per_box(classes, self.bins)


@dataclass(frozen=True)
class Output:
    """One output of an exported model."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """The shape for one image, without the batch."""
    per_box: bool = False
    """Whether the first axis has a row for each box, so that it can grow on a CPU."""


def box_outputs(rows: int) -> tuple[Output, ...]:
    """Return the outputs that NMS fills: the number of boxes, their corners, scores and classes."""
    count, boxes, scores, classes = BOX_OUTPUTS
    return (
        Output(count, "int32", (1,)),
        Output(boxes, "float32", (rows, 4), per_box=True),
        Output(scores, "float32", (rows,), per_box=True),
        Output(classes, "int32", (rows,), per_box=True),
    )


@dataclass(frozen=True)
class Thresholds:
    """The settings that decide which predictions become detections."""

    confidence: float = 0.25
    iou: float = 0.45
    agnostic: bool = False
    max_det: int | None = None
    """The caller's limit on the boxes of one image. The model's is ModelSpec.max_detections."""

    def __post_init__(self) -> None:
        for name, value in (("confidence", self.confidence), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise YoloDeployError(f"`{name}=` must be between 0 and 1, not {value}.")
        check_max_det(self.max_det)

    def override(
        self,
        confidence: float | None,
        iou: float | None,
        agnostic: bool | None,
        max_det: int | None = None,
    ) -> "Thresholds":
        """Return these thresholds with the values replaced by any arguments that are not None."""
        return Thresholds(
            self.confidence if confidence is None else float(confidence),
            self.iou if iou is None else float(iou),
            self.agnostic if agnostic is None else bool(agnostic),
            self.max_det if max_det is None else max_det,
        )

    def as_inputs(self) -> dict[str, float]:
        """Return the value for each of a graph's threshold inputs."""
        values = (self.confidence, self.iou, float(self.agnostic))
        return dict(zip(THRESHOLD_INPUTS, values, strict=True))


@dataclass(frozen=True)
class ModelSpec:
    """A model's preprocessing, heads, task and thresholds.

    Every exported file and engine carries its spec, so nobody has to restate any of it.

    Attributes:
        name: The start of the model's default file names.
        width: The width of the network's input, in pixels.
        height: The height of the network's input, in pixels.
        labels: The name of each class.
        heads: The raw outputs that boxes are decoded from. A classifier has none.
        task: The name of its task: "detect", "segment", "pose", "obb" or "classify".
        color: The order of the input's channels.
        pixel_scale: What 8-bit pixels are multiplied by.
        fit: How an image is resized to the input.
        pad_value: The value of letterbox padding, after scaling.
        precision: The precision of the network.
        best_class: Whether a box gets only its top class. Darknet instead reports a box under
            each class that passes the threshold.
        distance_exponent: NMS compares IoU - (d²/c²)^exponent with its threshold, as DIoU-NMS
            does. With None it compares plain IoU.
        max_detections: The number of rows in the outputs. With None they grow to hold every box,
            except on a GPU.
        thresholds: The default thresholds.
        scoring_thresholds: The thresholds at which the model's family reports AP.
        numbers_are_names: Whether labels such as "0" and "1" are real names, as a digit detector's
            are, and not placeholders.
        nms: Whether overlapping boxes are suppressed. If not, the best scores are kept as they are.
        task_options: Settings that only the model's task reads.

    Example:
        >>> head = yd.Head("yolo", 13, 13, anchors=((81, 82), (135, 169), (344, 319)))
        >>> spec = yd.ModelSpec("pets", 416, 416, ("cat", "dog"), (head,))
        >>> [output.name for output in spec.outputs]
        ['num_dets', 'det_boxes', 'det_scores', 'det_classes']
    """

    name: str
    width: int
    height: int
    labels: tuple[str, ...]
    heads: tuple[Head, ...]
    task: str = "detect"
    color: Color = "rgb"
    pixel_scale: Annotated[float, msgspec.Meta(gt=0)] = 1 / 255
    fit: Fit = "stretch"
    pad_value: float = 0.5
    precision: Precision = "fp32"
    best_class: bool = False
    distance_exponent: float | None = None
    max_detections: _Count | None = None
    thresholds: Thresholds = Thresholds()
    scoring_thresholds: Thresholds = Thresholds(0.005, 0.45)
    numbers_are_names: bool = False
    nms: bool = True
    task_options: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, choices in (("precision", Precision), ("color", Color), ("fit", Fit)):
            if (value := getattr(self, name)) not in get_args(choices):
                raise YoloDeployError(f"{name} must be {one_of(get_args(choices))}, not {value!r}.")
        # These lookups raise for an unknown task or head, so a newer file is never misread.
        _ = task_of(self), [head.decoder for head in self.heads]
        if hasattr(self.max_detections, "dtype"):  # JSON and ONNX take no NumPy integer.
            object.__setattr__(self, "max_detections", int(self.rows))
        if not self.nms:  # No overlap exceeds an IoU of 1, which is how the kernels skip NMS.
            for name in ("thresholds", "scoring_thresholds"):
                object.__setattr__(self, name, replace(getattr(self, name), iou=1.0))
        if min(self.width, self.height) < 1:
            raise YoloDeployError(f"the size of {self.name} must be at least 1x1.")
        most_anchors = max((len(head.anchors) for head in self.heads), default=0)
        for what, count, limit in (
            ("pixels a side", max(self.width, self.height), MAX_INPUT_DIM),
            ("classes", len(self.labels), MAX_CLASSES),
            ("characters in a label", max(map(len, self.labels), default=0), MAX_LABEL),
            ("heads", len(self.heads), MAX_HEADS),
            ("anchors in a head", most_anchors, MAX_ANCHORS),
            ("detections", self.rows, MAX_DETECTIONS),
            ("class scores", self.predictions * len(self.labels), 2**31 - 1),
        ):
            if count > limit:
                raise YoloDeployError(f"{self.name} has {count:,} {what}; the limit is {limit:,}.")

    @property
    def has_names(self) -> bool:
        """Whether the labels are real class names, and not placeholders."""
        return self.numbers_are_names or self.labels != index_labels(len(self.labels))

    def with_names(self, names: Sequence[str]) -> "ModelSpec":
        """Return this spec with class names from the user or the original model."""
        labels = tuple(names)
        return replace(self, labels=labels, numbers_are_names=all(map(str.isdecimal, labels)))

    @property
    def rows(self) -> int:
        """The number of rows in outputs of fixed shape. Outputs that grow have at least these."""
        return DEFAULT_ROWS if self.max_detections is None else self.max_detections

    @property
    def max_boxes(self) -> int:
        """The most boxes that one image can give."""
        return self.max_detections or MAX_DETECTIONS

    def with_fixed_rows(self) -> "ModelSpec":
        """Return this spec with a fixed number of output rows, as a GPU needs."""
        return replace(self, max_detections=self.rows)

    def with_capacity(self, max_det: int | None) -> "ModelSpec":
        """Return this spec with outputs that hold at least this many boxes on every back end."""
        return replace(self, max_detections=max_det) if (max_det or 0) > self.rows else self

    def thresholds_with(
        self,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
    ) -> Thresholds:
        """Return the default thresholds with a caller's changes, if the model can obey them."""
        thresholds = self.thresholds.override(confidence, iou, agnostic, max_det)
        self.check_thresholds(thresholds)
        return thresholds

    def check_thresholds(self, thresholds: Thresholds) -> None:
        """Refuse a threshold that this model would ignore."""
        if thresholds.max_det and not self.threshold_inputs:
            raise YoloDeployError(
                f"{self.name} is a {task_of(self).model_noun}, so it has no boxes to limit."
            )
        defaults = self.thresholds.as_inputs()
        for name, value in thresholds.as_inputs().items():
            if value != defaults[name] and name not in self.threshold_inputs:
                lacks = "NMS" if self.threshold_inputs else "boxes"
                raise YoloDeployError(f"{self.name} has no {lacks}, so `{name}=` does not apply.")

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3

    @property
    def predictions(self) -> int:
        """The number of boxes that all the heads predict for one image."""
        return sum(head.predictions for head in self.heads)

    @property
    def is_rotated(self) -> bool:
        """Whether a decoded box is a centre, a size and an angle, and not two corners."""
        return any(head.decoder.is_rotated for head in self.heads)

    @property
    def threshold_inputs(self) -> tuple[str, ...]:
        """The names of the inputs that set the thresholds while the model runs."""
        return task_of(self).threshold_inputs(self)

    @property
    def network_outputs(self) -> tuple[str, ...]:
        """The names of the network's own outputs, before any post-processing."""
        return tuple(task_of(self).network_output_sizes(self))

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The outputs of the exported model. Runners size their buffers from these."""
        return task_of(self).outputs(self)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)

    @property
    def has_postprocess(self) -> bool:
        """Whether the network's outputs need post-processing to become the model's outputs."""
        return self.network_outputs != self.output_names

    def to_json(self, with_labels: bool = True) -> str:
        """Return the spec as it is stored. An engine may have no room for the labels."""
        fields = {"format": FORMAT_VERSION, **asdict(self), "outputs": self.outputs}
        for thresholds in (fields["thresholds"], fields["scoring_thresholds"]):
            del thresholds["max_det"]
        # The name comes from a file's name, which need not be valid text.
        fields["name"], *labels = (
            text.encode(errors="replace").decode() for text in (self.name, *self.labels)
        )
        fields["labels"] = labels if with_labels else []
        return msgspec.json.encode(fields, enc_hook=lambda number: number.item()).decode()

    @classmethod
    def from_json(cls, text: str, source: object, needs_labels: bool = True) -> "ModelSpec":
        """Read a stored spec of any format. `source` names its file in error messages."""
        if len(text) > MAX_METADATA:
            raise YoloDeployError(
                f"the model description in {source} is over the limit of {MAX_METADATA >> 20} MiB."
            )
        try:
            version = msgspec.json.decode(text, type=_Header).format
            if version > FORMAT_VERSION:
                raise YoloDeployError(
                    f"{source} has format {version:g}, and this yolo-deploy reads up to "
                    f"{FORMAT_VERSION}. Upgrade yolo-deploy."
                )
            fields = msgspec.json.decode(text)
            spec = msgspec.convert(_from_format_1(fields) if version < 2 else fields, cls)
            if (needs_labels and not spec.labels) or bool(spec.heads) != task_of(spec).has_boxes:
                raise ValueError("its labels or heads do not suit its task")
        except (msgspec.DecodeError, RecursionError, ValueError) as error:
            raise YoloDeployError(
                f"the model description in {source} is damaged ({error}). Export it again."
            ) from error
        return spec


class _Header(msgspec.Struct):
    format: float


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Migrate a spec of format 1 or 1.1, which always had NMS and had no task options."""
    return {"numbers_are_names": False, **fields, "nms": True, "task_options": {}}


def task_of(spec: ModelSpec) -> "Task":
    return TASKS[spec.task]


def index_labels(classes: int) -> tuple[str, ...]:
    """Return placeholder labels, for a model that came with no class names."""
    return tuple(map(str, range(classes)))


def parse_size(size: Size) -> tuple[int, int]:
    """Return the width and height from 416, "416", "640x384" or (640, 384)."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"(\d{1,9})(?:[x\u00d7](\d{1,9}))?", text.strip().lower())
    if not match:
        raise YoloDeployError(f"size {text!r} is neither N nor WIDTHxHEIGHT, as in 416 or 640x384.")
    return int(match[1]), int(match[2] or match[1])


def nearest_size(width: int, height: int, step: int) -> str:
    """Return the nearest size whose dimensions are multiples of `step`, as WIDTHxHEIGHT."""
    return "x".join(str(max(round(length / step), 1) * step) for length in (width, height))
