"""The outputs that Triton's clients get: their declarations, and their values for some results."""

from collections.abc import Sequence

import numpy as np

from yolo_deploy.core.results import Array, Classification, Detections, stack_padded
from yolo_deploy.core.spec import BOX_OUTPUTS, ModelSpec, task_of
from yolo_deploy.serving.engine_source import TensorConfig
from yolo_deploy.tasks.classify import OUTPUT as PROBABILITIES
from yolo_deploy.tasks.obb import XYWHR_OUTPUT
from yolo_deploy.tasks.pose import KEYPOINTS_OUTPUT

_COUNT, _BOXES, _SCORES, _CLASSES = BOX_OUTPUTS
_LABELS, _MASKS, _TRUNCATED, _IMAGE_SIZE = "det_labels", "det_masks", "truncated", "image_size"
_TOP_SCORES, _TOP_CLASSES, _TOP_LABELS = "top_scores", "top_classes", "top_labels"
_TOP_COUNT = 5


def declare_outputs(spec: ModelSpec) -> list[TensorConfig]:
    """Return the front model's outputs. Those with a row for each box have no fixed length."""
    task, image_size = task_of(spec), TensorConfig(_IMAGE_SIZE, "int32", (2,))
    if not task.has_boxes:
        top = (min(_TOP_COUNT, len(spec.labels)),)
        return [
            TensorConfig(PROBABILITIES, "float32", (len(spec.labels),)),
            TensorConfig(_TOP_SCORES, "float32", top),
            TensorConfig(_TOP_CLASSES, "int32", top),
            TensorConfig(_TOP_LABELS, "bytes", top),
            image_size,
        ]
    outputs = [
        TensorConfig(_COUNT, "int32", (1,)),
        TensorConfig(_BOXES, "float32", (-1, 4)),
        TensorConfig(_SCORES, "float32", (-1,)),
        TensorConfig(_CLASSES, "int32", (-1,)),
        TensorConfig(_LABELS, "bytes", (-1,)),
        image_size,
        TensorConfig(_TRUNCATED, "bool", (1,)),
    ]
    shapes = {output.name: output.shape for output in spec.outputs}
    if task.prototypes(spec):
        outputs.append(TensorConfig(_MASKS, "bytes", (-1,)))
    if KEYPOINTS_OUTPUT in shapes:
        outputs.append(
            TensorConfig(KEYPOINTS_OUTPUT, "float32", (-1, shapes[KEYPOINTS_OUTPUT][1], 3))
        )
    if XYWHR_OUTPUT in shapes:
        outputs.append(TensorConfig(XYWHR_OUTPUT, "float32", (-1, 5)))
    return outputs


def output_values(
    results: Sequence[Detections | Classification], sizes: Sequence[Sequence[int]]
) -> dict[str, Array]:
    """Return the outputs for one request, given each image's result and its width and height."""
    images = [
        _values_of_boxes(result) if isinstance(result, Detections) else _values_of_classes(result)
        for result in results
    ]
    return {_IMAGE_SIZE: np.array(sizes, np.int32)} | {
        name: stack_padded([image[name] for image in images], b"" if first.dtype == object else 0)
        for name, first in images[0].items()
    }


def _values_of_boxes(found: Detections) -> dict[str, Array]:
    values = {
        _COUNT: np.array([len(found)], np.int32),
        _BOXES: found.xyxy,
        _SCORES: found.confidence,
        _CLASSES: found.class_id,
        _LABELS: _encoded([found.class_names[class_id] for class_id in found.class_id]),
        _TRUNCATED: np.array([found.truncated]),
    }
    if found.mask is not None:
        values[_MASKS] = _encoded([found.mask.rle(index)["counts"] for index in range(len(found))])
    if found.keypoints is not None:
        values[KEYPOINTS_OUTPUT] = found.keypoints
    if found.xywhr is not None:
        values[XYWHR_OUTPUT] = found.xywhr
    return values


def _values_of_classes(result: Classification) -> dict[str, Array]:
    best = result.top(_TOP_COUNT)
    return {
        PROBABILITIES: result.probabilities,
        _TOP_SCORES: result.probabilities[best],
        _TOP_CLASSES: best.astype(np.int32),
        _TOP_LABELS: _encoded([result.class_names[class_id] for class_id in best]),
    }


def _encoded(texts: Sequence[str]) -> Array:
    return np.array([text.encode() for text in texts], object)
