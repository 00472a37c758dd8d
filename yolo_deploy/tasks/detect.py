"""Object detection: a box, a score and a class for each object."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_deploy.core.progress import Advance, logger
from yolo_deploy.core.results import Array, Detections
from yolo_deploy.core.spec import (
    BOX_OUTPUTS,
    MORE_CANDIDATES,
    THRESHOLD_INPUTS,
    ModelSpec,
    Output,
    Thresholds,
    box_outputs,
)
from yolo_deploy.core.tolerances import Tolerance
from yolo_deploy.graph.ops import Op, SelectBoxes, Value
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import Comparison, ImageOutputs, Predict, Task
from yolo_deploy.tasks.box_matching import BoxReference, match_boxes, used_rows

if TYPE_CHECKING:
    from yolo_deploy.io.datasets.dataset import Annotation, Dataset, Split


class Detect(Task):
    name = command = "detect"
    model_noun, result_noun, predictor = "detector", "boxes", "Detector"
    metric, metric_key = "AP", "ap"
    has_boxes = True
    iou_type = "bbox"
    """What its AP compares, by COCO's name for it."""
    reports_box_ap = False
    """Whether the AP of its boxes is worth reporting beside its own."""

    def network_output_sizes(self, spec: ModelSpec) -> dict[str, int]:
        return {
            f"head{index}": head.decoder.output_size(head, len(spec.labels))
            for index, head in enumerate(spec.heads)
        }

    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        return box_outputs(spec.rows)

    def threshold_inputs(self, spec: ModelSpec) -> tuple[str, ...]:
        return THRESHOLD_INPUTS if spec.nms else ("confidence",)

    def postprocess(
        self, op: Op, network_outputs: Sequence[Value], select_boxes: SelectBoxes, spec: ModelSpec
    ) -> Sequence[Value]:
        kept = select_boxes(with_indices=False)
        return kept.counts, kept.boxes, kept.scores, kept.classes

    def result(
        self,
        outputs: ImageOutputs,
        image: Image | DeviceImage,
        spec: ModelSpec,
        thresholds: Thresholds,
    ) -> Detections:
        count, boxes, scores, classes = (outputs[name] for name in BOX_OUTPUTS)
        limit = thresholds.max_det or spec.max_boxes
        kept = min(count.item(), limit)
        truncated = bool(kept == limit or classes[-1] == MORE_CANDIDATES)
        xyxy = LetterboxTransform.of(image, spec).to_source(boxes[:kept])
        return Detections(xyxy, scores[:kept].copy(), classes[:kept].copy(), truncated, spec.labels)

    def compare(
        self,
        first: Detections,
        second: Detections,
        tolerance: Tolerance,
        confidence: float,
        fixed_thresholds: tuple[bool, bool],
    ) -> Comparison:
        return match_boxes(first, second, tolerance, confidence, fixed_thresholds, self.similarity)

    def similarity(self, first: Detections, second: Detections) -> Array:
        """Return how alike each pair is in all but its boxes, on the scale of an IoU."""
        return np.ones(len(first))

    def check_outputs(
        self,
        run: Callable[[Thresholds], ImageOutputs],
        reference: Sequence[Array],
        spec: ModelSpec,
        fixed_thresholds: bool,
    ) -> list[str | None]:
        expected = BoxReference(reference, spec)
        thresholds = spec.thresholds if fixed_thresholds else expected.thresholds_with_boxes()
        return expected.faults(run(thresholds), thresholds)

    def predictions(
        self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec
    ) -> Sequence[Value]:
        from yolo_deploy.graph.postprocess.static import decode_predictions

        return decode_predictions(op, network_outputs[: len(spec.heads)], spec)

    def objects(self, outputs: ImageOutputs) -> tuple[Array, Array, Array]:
        return used_rows(outputs)

    def load_dataset(self, path: Path, split: "Split" = "val") -> "Dataset":
        from yolo_deploy.io.datasets import load_dataset

        return load_dataset(path, split, iou_type=self.iou_type)

    def scored_classes(self, spec: ModelSpec, dataset: "Dataset") -> dict[int, int]:
        from yolo_deploy.io.datasets.shapes import require_keypoint_count, require_shapes

        classes = super().scored_classes(spec, require_shapes(dataset, self.iou_type))
        if count := self._keypoint_count(spec):
            require_keypoint_count(dataset, {*classes.values()}, count)
        return classes

    def _keypoint_count(self, spec: ModelSpec) -> int:
        extra = self.extra_channels(spec)
        return extra.shape[0] if extra and extra.point_scale_and_offset else 0

    def evaluate(
        self, predict: Predict, batch: int, spec: ModelSpec, dataset: "Dataset", advance: Advance
    ) -> dict[str, Any]:
        """Return COCO's AP, at the thresholds that the model's family is scored at.

        "ap" compares what `iou_type` names. Masks and keypoints also give their boxes' "box_ap".
        """
        from yolo_deploy.io.datasets.average_precision import average_precision, detections_needed
        from yolo_deploy.io.datasets.shape_precision import ShapeScorer

        classes, needed = self.scored_classes(spec, dataset), detections_needed(dataset)
        thresholds = replace(spec.scoring_thresholds, max_det=min(needed, spec.max_boxes))
        if spec.max_boxes < needed:
            logger.warning(
                "%s gives at most %d boxes an image, which may lower its AP on this dataset. Build "
                "it with `max_det=%d`.",
                spec.name,
                spec.max_boxes,
                needed,
            )
        shapes = None
        if self.iou_type != Detect.iou_type:
            shapes = ShapeScorer(dataset, classes, self.iou_type, self._keypoint_count(spec))
        boxes: list[Detections] = []
        annotations: list[list[Annotation]] = []
        for start in range(0, len(dataset.samples), batch):
            samples = dataset.samples[start : start + batch]
            images = [sample.read() for sample in samples]
            results = predict(images, thresholds)
            for sample, image, found in zip(samples, images, results, strict=True):
                boxes.append(Detections(found.xyxy, found.confidence, found.class_id))
                annotations.append(sample.objects_in_pixels(image))
                if shapes:
                    shapes.add(found, annotations[-1], (image.shape[0], image.shape[1]))
            advance(len(images))
        scores = shapes.scores() if shapes else average_precision(boxes, annotations, classes)
        box_ap = {}
        if self.reports_box_ap:
            box_ap["box_ap"] = average_precision(boxes, annotations, classes).ap
        return {
            **scores.overall,
            **box_ap,
            "ap_iou_type": self.iou_type,
            "ap_confidence": thresholds.confidence,
            "ap_iou": thresholds.iou,
            "ap_max_det": scores.max_det,
            "ap_images": len(dataset.samples),
            "ap_classes": len(scores.by_class),
            "ap_by_class": {dataset.classes[index]: ap for index, ap in scores.by_class.items()},
        }


TASK = Detect()
