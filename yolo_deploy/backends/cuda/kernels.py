"""Launch the CUDA kernels for decode, NMS, masks and resize, whose source is in plugins/.

The Python TensorRT plugins and the GPU pipeline both call these functions. The fields of
DecodeSettings and NmsSettings are also the plugins' fields, so engines store them.
"""

from collections.abc import Callable, Sequence
from ctypes import Structure
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil, prod

from yolo_deploy.backends.cuda.parameters import (
    DEFAULT_CANDIDATES,
    IMAGE_THREADS,
    KEY_CAPACITY,
    MASK_BLOCKS,
    TILE_PREDICTIONS,
    TILE_THREADS,
    Candidates,
    DecodeParameters,
    GatherParameters,
    MaskParameters,
    NmsParameters,
    ResizeParameters,
)
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.spec import DECODERS, Head, ModelSpec
from yolo_deploy.tasks.base import ExtraChannels

Launch = Callable[[str, tuple[int, int], int, Structure], None]
"""A function that launches a kernel, given its name, grid size, block size and parameters."""

_CANDIDATES_PER_BOX = 16  # An anchor-free head predicts each object from about ten cells.


def candidate_rows(spec: ModelSpec) -> int:
    """Return the pre-NMS top-k: how many of an image's highest-scoring candidates go to NMS."""
    return min(max(_CANDIDATES_PER_BOX * spec.rows, DEFAULT_CANDIDATES), KEY_CAPACITY)


def output_layouts(
    rows: int, indices: bool = False, box_values: int = 4
) -> list[tuple[str, tuple[int, ...]]]:
    """Return the type of each output of decode or NMS, and its shape for one image.

    The outputs are the count, boxes, scores and classes. With `indices`, a fifth output holds the
    index of each box's prediction. Predictions are numbered by head, anchor, row and column.
    """
    boxes = ("float32", (rows, box_values))
    layouts = [("int32", (1,)), boxes, ("float32", (rows,)), ("int32", (rows,))]
    return [*layouts, ("int32", (rows,))] if indices else [*layouts]


def output_bytes(batch: int, rows: int, indices: bool = False, box_values: int = 4) -> list[int]:
    """Return the size in bytes of each output of decode or NMS."""
    return [4 * batch * prod(shape) for _, shape in output_layouts(rows, indices, box_values)]


def decode_workspace_bytes(batch: int) -> int:
    """Return the size of decode's scratch memory. Engines store it, so it can never grow."""
    return batch * (8 * KEY_CAPACITY + 4)


def _kernel_id(head: Head) -> int:
    if head.decoder.kernel_id is None:
        raise UnavailableError(
            f"our CUDA kernels do not decode {head.kind} heads. Run the model on the CPU, or build "
            "its engine with `plugins=False`."
        )
    return head.decoder.kernel_id


@dataclass(frozen=True)
class DecodeSettings:
    """The fields of the YoloDecode plugin. Each is a flat list, as TensorRT stores it.

    `kinds`, `anchor_counts`, `scales_xy` and `bins` have a value for each head. `grids` has each
    head's width and height, and `anchors` has the width and height of every anchor in turn.
    """

    input_size: list[int]
    classes: list[int]
    kinds: list[int]
    grids: list[int]
    anchor_counts: list[int]
    anchors: list[float]
    scales_xy: list[float]
    bins: list[int]
    best_class: list[int]
    candidates: list[int] = field(default_factory=lambda: [DEFAULT_CANDIDATES])
    """The pre-NMS top-k for each image. Older engines lack this field."""
    indices: list[int] = field(default_factory=lambda: [0])
    """With [1], the plugin has a fifth output: each candidate's index. Older engines lack it."""

    @property
    def box_values(self) -> int:
        """The number of values in a box: 5 if the heads are rotated, and otherwise 4."""
        decoders = (DECODERS[name] for name in DECODERS.names())
        return 4 + any(d.is_rotated and d.kernel_id == self.kinds[0] for d in decoders)

    @classmethod
    def of(cls, spec: ModelSpec, indices: bool = False) -> "DecodeSettings":
        heads = spec.heads
        return cls(
            input_size=[spec.width, spec.height],
            classes=[len(spec.labels)],
            kinds=[_kernel_id(head) for head in heads],
            grids=[length for head in heads for length in (head.grid_width, head.grid_height)],
            anchor_counts=[len(head.anchors) for head in heads],
            anchors=[
                float(length) for head in heads for anchor in head.anchors for length in anchor
            ],
            scales_xy=[float(head.scale_xy) for head in heads],
            bins=[head.bins for head in heads],
            best_class=[int(spec.best_class)],
            candidates=[candidate_rows(spec)],
            indices=[int(indices)],
        )


@dataclass(frozen=True)
class NmsSettings:
    """The fields of the YoloNms plugin. A `distance_exponent` of 0 means plain IoU."""

    input_size: list[int]
    max_detections: list[int]
    distance_exponent: list[float]
    indices: list[int] = field(default_factory=lambda: [0])
    """With [1], indices are the plugin's fifth input and fifth output. Older engines lack it."""
    rotated: list[int] = field(default_factory=lambda: [0])
    """With [1], boxes have five values and are compared by ProbIoU. Older engines lack it."""

    @property
    def box_values(self) -> int:
        return 4 + self.rotated[0]

    def workspace_bytes(self, batch: int, candidate_rows: int) -> int:
        """Return the size of NMS's scratch memory: a flag for each rotated candidate."""
        return self.rotated[0] * batch * candidate_rows

    @classmethod
    def of(cls, spec: ModelSpec, indices: bool = False) -> "NmsSettings":
        exponent = float(spec.distance_exponent or 0)
        size = [spec.width, spec.height]
        return cls(size, [spec.rows], [exponent], [int(indices)], [int(spec.is_rotated)])


def _describe_heads(
    params: DecodeParameters | GatherParameters,
    settings: DecodeSettings,
    heads: Sequence[tuple[int, bool]],
) -> int:
    """Fill in the heads and the input's size, and return the number of predictions."""
    params.head_count, predictions = len(heads), 0
    params.input_width, params.input_height = settings.input_size
    anchor_starts = [0, *accumulate(2 * count for count in settings.anchor_counts)]
    for index, (address, is_half) in enumerate(heads):
        head = params.heads[index]
        head.values, head.is_half, head.kind = address, is_half, settings.kinds[index]
        head.grid_width, head.grid_height = settings.grids[2 * index : 2 * index + 2]
        head.anchor_count, head.scale_xy = settings.anchor_counts[index], settings.scales_xy[index]
        anchors = settings.anchors[anchor_starts[index] : anchor_starts[index + 1]]
        head.anchors[: len(anchors)] = anchors
        head.bins, head.first_prediction = settings.bins[index], predictions
        predictions += head.anchor_count * head.grid_width * head.grid_height
    return predictions


def enqueue_decode(
    launch: Launch,
    settings: DecodeSettings,
    batch: int,
    heads: Sequence[tuple[int, bool]],
    confidence: int,
    workspace: int,
    candidates: Sequence[int],
) -> None:
    """Launch the kernels that turn raw heads into each image's best candidates, in order.

    `heads` holds each head's address, and whether its values are FP16. `candidates` holds the
    addresses of the outputs: four, or five if the indices are wanted.
    """
    params = DecodeParameters(
        class_count=settings.classes[0],
        best_class=settings.best_class[0],
        box_values=settings.box_values,
        batch=batch,
        candidate_rows=settings.candidates[0],
        confidence=confidence,
        keys=workspace,
        key_counts=workspace + 8 * KEY_CAPACITY * batch,
        out=Candidates(*candidates),
    )
    params.prediction_count = _describe_heads(params, settings, heads)
    launch("yolo_clear", (1, 1), 32, params)
    launch(
        "yolo_collect",
        (ceil(params.prediction_count / TILE_PREDICTIONS), batch),
        TILE_THREADS,
        params,
    )
    launch("yolo_rescan", (KEY_CAPACITY // params.candidate_rows, batch), IMAGE_THREADS, params)
    launch("yolo_select", (batch, 1), IMAGE_THREADS, params)
    launch(
        "yolo_sort", (ceil(params.candidate_rows / TILE_PREDICTIONS), batch), TILE_THREADS, params
    )


def enqueue_nms(
    launch: Launch,
    settings: NmsSettings,
    batch: int,
    rows: int,
    inputs: Sequence[int],
    detections: Sequence[int],
    workspace: int = 0,
    upright_boxes: int = 0,
) -> None:
    """Launch the NMS kernels.

    `inputs` holds the addresses of decode's four or five outputs, which have `rows` rows, and then
    those of the `iou` and `agnostic` inputs, which have one value per image. `detections` holds the
    addresses of the outputs. A fifth output, for the indices of the kept boxes, requires decode's
    fifth output among the inputs. Rotated boxes need a `workspace`, and can also be written as the
    upright boxes around them.
    """
    *candidates, iou, agnostic = inputs
    if len(detections) > len(candidates):
        raise ValueError("NMS needs the candidates' indices to give the survivors' indices.")
    params = NmsParameters(
        Candidates(*candidates),
        iou,
        agnostic,
        *settings.input_size,
        rows,
        *settings.max_detections,
        *settings.distance_exponent,
        *detections,
        box_values=settings.box_values,
    )
    if not settings.rotated[0]:
        launch("yolo_nms", (batch, 1), IMAGE_THREADS, params)
        return
    params.survives, params.upright_boxes = workspace, upright_boxes
    launch("yolo_suppress", (ceil(rows / TILE_PREDICTIONS), batch), TILE_THREADS, params)
    launch("yolo_keep", (batch, 1), IMAGE_THREADS, params)


def enqueue_gather(
    launch: Launch,
    spec: ModelSpec,
    extra: ExtraChannels,
    batch: int,
    heads: Sequence[tuple[int, bool]],
    detections: Sequence[int],
    out: int,
) -> None:
    """Launch the kernel that writes each surviving box's extra channels to `out`.

    `heads` holds the address of each head's extra channels, and whether they are FP16.
    `detections` holds the addresses of the five outputs of NMS.
    """
    params = GatherParameters(
        rows=spec.rows,
        channels=prod(extra.shape),
        counts=detections[0],
        indices=detections[4],
        out=out,
    )
    if extra.point_scale_and_offset:
        params.point_values = extra.shape[-1]
        params.point_scale, params.point_offset = extra.point_scale_and_offset
    _describe_heads(params, DecodeSettings.of(spec), heads)
    blocks = (ceil(spec.rows * params.channels / TILE_THREADS), batch)
    launch("yolo_gather", blocks, TILE_THREADS, params)


def enqueue_masks(launch: Launch, params: MaskParameters, batch: int) -> None:
    """Launch the kernels that compute each box's mask logits in a window around it."""
    launch("yolo_windows", (batch, 1), IMAGE_THREADS, params)
    launch("yolo_masks", (MASK_BLOCKS, batch), TILE_THREADS, params)


def enqueue_resize(launch: Launch, spec: ModelSpec, batch: int, sources: int, images: int) -> None:
    """Launch the kernel that preprocesses a batch.

    `sources` is the address of a `parameters.ResizeSource` for each image, and `images` is that of
    the network's input.
    """
    size = (spec.width, spec.height, spec.channels, spec.color == "bgr")
    params = ResizeParameters(sources, images, *size, spec.pixel_scale, spec.pad_value)
    blocks = (ceil(spec.width * spec.height / TILE_THREADS), batch)
    launch("yolo_resize", blocks, TILE_THREADS, params)
