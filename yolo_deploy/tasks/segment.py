"""Instance segmentation: a box and a mask for each object.

A mask's logits are its coefficients times the image's prototypes. The task's options are
`coefficients`, their number, and `prototype_stride`, the input pixels in a prototype's pixel.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from yolo_deploy.core.masks import Mask, Masks, shared_pixels
from yolo_deploy.core.results import Array, Detections
from yolo_deploy.core.spec import ModelSpec, Output, Thresholds
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.graph.ops import Op, SelectBoxes, Value
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import (
    MASK_LOGITS,
    MASK_WINDOWS,
    PROTOTYPES,
    WHOLE_PROTOTYPES,
    ExtraChannels,
    ImageOutputs,
)
from yolo_deploy.tasks.extra_channels import DetectWithExtras

COEFFICIENTS = "det_coefficients"
# A box with the same IoU against its FP32 self costs a detector this much.
_AP_PER_SQUARED_IOU = 2.0
_SAMPLES_PER_SIDE = 24


class Segment(DetectWithExtras):
    name, model_noun, result_noun = "segment", "segmentation model", "masks"
    metric, iou_type, reports_box_ap = "mask AP", "segm", True

    def extra_channels(self, spec: ModelSpec) -> ExtraChannels:
        return ExtraChannels("coefficients", (spec.task_options["coefficients"],))

    def prototypes(self, spec: ModelSpec) -> Output:
        count, stride = spec.task_options["coefficients"], spec.task_options["prototype_stride"]
        return Output(PROTOTYPES, "float32", (count, spec.height // stride, spec.width // stride))

    def network_output_sizes(self, spec: ModelSpec) -> dict[str, int]:
        size = math.prod(self.prototypes(spec).shape)
        return super().network_output_sizes(spec) | {PROTOTYPES: size}

    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        return (*super().outputs(spec), self.prototypes(spec))

    def postprocess(
        self, op: Op, network_outputs: Sequence[Value], select_boxes: SelectBoxes, spec: ModelSpec
    ) -> Sequence[Value]:
        return (*super().postprocess(op, network_outputs, select_boxes, spec), network_outputs[-1])

    def predictions(
        self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec
    ) -> Sequence[Value]:
        """Also give the prototypes, and the number of their pixels in an input pixel."""
        scale = op.Constant(value_floats=[1 / spec.task_options["prototype_stride"]])
        return (*super().predictions(op, network_outputs, spec), network_outputs[-1], scale)

    def result(
        self,
        outputs: ImageOutputs,
        image: Image | DeviceImage,
        spec: ModelSpec,
        thresholds: Thresholds,
    ) -> Detections:
        """Return the boxes with their masks. As in Ultralytics, an empty mask drops its box."""
        found = super().result(outputs, image, spec, thresholds)
        transform, stride = (
            LetterboxTransform.of(image, spec),
            spec.task_options["prototype_stride"],
        )
        # A pixel belongs to a box if x1 <= column < x2, and likewise for its row.
        boxes = np.ceil(found.xyxy).astype(np.int32)
        logits = _logits_around_boxes(outputs, len(found), transform, stride)
        crops = [
            _resize_logits(*window, box, transform, stride)
            for window, box in zip(logits, boxes.tolist(), strict=True)
        ]
        masks = Masks(crops, boxes[:, :2], (transform.height, transform.width))
        return replace(found, mask=masks)[np.array([crop.any() for crop in crops], bool)]

    def similarity(self, first: Detections, second: Detections) -> Array:
        """Return the masks' IoU, less a row and a column, which any rounding of a box can move."""
        assert first.mask is not None and second.mask is not None
        shared = shared_pixels(first.mask, second.mask)
        union = first.mask.area + second.mask.area - shared
        edge = np.array([sum(crop.shape) for crop in first.mask.crops], int)
        return np.minimum((shared + edge) / union, 1)

    def check_outputs(
        self,
        run: Callable[[Thresholds], ImageOutputs],
        reference: Sequence[Array],
        spec: ModelSpec,
        fixed_thresholds: bool,
    ) -> list[str | None]:
        """Also check each box's logits, which no other output would show to be wrong."""
        faults: list[str | None] = []
        whole = LetterboxTransform(spec.width, spec.height, 0, 0, spec.width, spec.height)
        stride, allowed = spec.task_options["prototype_stride"], 1 - TOLERANCES[spec.precision].iou

        def run_and_check(thresholds: Thresholds) -> ImageOutputs:
            outputs = run(thresholds)
            windows = _logits_around_boxes(outputs, outputs["num_dets"].item(), whole, stride)
            for (found, (left, top)), own in zip(windows, outputs[COEFFICIENTS], strict=False):
                window = reference[-1][0, :, top:, left:][:, : len(found), : found.shape[1]]
                # Terms of either sign cancel in a logit, so its error is judged by their sizes.
                scale = np.linalg.norm(own[:, None, None] * window)
                if not np.linalg.norm(found - np.tensordot(own, window, 1)) <= allowed * scale:
                    faults.append(f"the mask at ({left * stride}, {top * stride}) is wrong")
            return outputs

        return super().check_outputs(run_and_check, reference, spec, fixed_thresholds) + faults

    def details(self, predictions: Sequence[Array], rows: Array, boxes: Array) -> Array:
        """Return each mask at a grid of points in its box."""
        coefficients, prototypes, scale = predictions[2:]
        steps = (np.arange(_SAMPLES_PER_SIDE)[:, None] + 0.5) / _SAMPLES_PER_SIDE
        points = (boxes[:, None, :2] * (1 - steps) + boxes[:, None, 2:] * steps) * scale
        points = points.clip(0, np.array(prototypes.shape[:0:-1]) - 1).astype(int)
        sampled = prototypes[:, points[:, :, None, 1], points[:, None, :, 0]]
        return np.einsum("nc,cnyx->nyx", coefficients[rows], sampled) > 0

    def detail_costs(self, expected: Array, found: Array, boxes: Array) -> Array:
        union = np.maximum((expected | found).sum((1, 2)), 1)
        return _AP_PER_SQUARED_IOU * np.square((expected ^ found).sum((1, 2)) / union)


def window_margin(transform: LetterboxTransform, stride: int) -> int:
    """Return how many prototype pixels beyond a box can affect its mask.

    The centre of the box's last pixel can lie half a source pixel outside it, and each of the two
    bilinear resizes reads one neighbour more.
    """
    scales = transform.resized_width / transform.width, transform.resized_height / transform.height
    return 2 + int(max(scales) / stride / 2)


def _logits_around_boxes(
    outputs: ImageOutputs, count: int, transform: LetterboxTransform, stride: int
) -> Iterator[tuple[Array, tuple[int, int]]]:
    """Yield each mask's logits in a window of the prototypes, and that window's left and top."""
    if PROTOTYPES in outputs:
        prototypes = outputs[PROTOTYPES]
    elif outputs[MASK_WINDOWS][0, 0] == WHOLE_PROTOTYPES:
        width, height = outputs[MASK_WINDOWS][0, 2:]
        prototypes = outputs[MASK_LOGITS].reshape(-1, height, width)
    else:
        start = 0
        for left, top, right, bottom in outputs[MASK_WINDOWS][:count].tolist():
            stop = start + (bottom - top) * (right - left)
            yield outputs[MASK_LOGITS][start:stop].reshape(bottom - top, right - left), (left, top)
            start = stop
        return
    margin = window_margin(transform, stride)
    corners = np.floor(outputs["det_boxes"][:count] / stride) + np.repeat([-margin, margin + 1], 2)
    windows = corners.clip(0, 2 * prototypes.shape[:0:-1]).astype(int).tolist()
    for (left, top, right, bottom), coefficients in zip(
        windows, outputs[COEFFICIENTS], strict=False
    ):
        # einsum needs no copy of the window, and starts no threads to compete with the runtime's.
        yield (
            np.einsum("c,chw->hw", coefficients, prototypes[:, top:bottom, left:right]),
            (left, top),
        )


def _resize_logits(
    logits: Array,
    origin: tuple[int, int],
    box: Sequence[int],
    transform: LetterboxTransform,
    stride: int,
) -> Mask:
    """Return the part of a mask that is inside a box of the source image.

    These are the pixels that Ultralytics' `retina_masks` gives: it enlarges the logits until the
    padding is whole pixels, cuts the padding off, and resizes the rest to the source image.
    """
    width, height = max(box[2] - box[0], 0), max(box[3] - box[1], 0)
    if not (width and height and logits.size):
        return np.zeros((height, width), bool)
    padding, resized = transform[2:4], transform[4:6]
    unit = math.gcd(stride, *padding, *resized)
    if (factor := stride // unit) > 1:
        logits = cv2.resize(logits, None, fx=factor, fy=factor)
    to_logits, content = np.zeros((2, 3)), []
    for axis in (0, 1):
        start, length = padding[axis] // unit - origin[axis] * factor, resized[axis] // unit
        content.append(slice(max(start, 0), start + length))
        scale = to_logits[axis, axis] = length / transform[axis]
        to_logits[axis, 2] = (box[axis] + 0.5) * scale - 0.5 + min(start, 0)
    enlarged = cv2.warpAffine(
        logits[content[1], content[0]],
        to_logits,
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return enlarged > 0


TASK = Segment()
