"""COCO's average precision."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from yolo_deploy.datasets import Dataset
from yolo_deploy.detections import Detections
from yolo_deploy.extras import require
from yolo_deploy.runtime.detector import Detector

METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def evaluator() -> Any:
    return require("hotcoco", "bench")


def detect_all(
    detector: Detector, dataset: Dataset, advance: Callable[[int], None] = lambda _: None
) -> list[Detections]:
    """At the thresholds that the model's family is scored at."""
    found: list[Detections] = []
    step, thresholds = detector.backend.batch, asdict(detector.spec.scoring_thresholds)
    for start in range(0, len(dataset.samples), step):
        images = [sample.read() for sample in dataset.samples[start : start + step]]
        found += detector(images, **thresholds)
        advance(len(images))
    return found


def average_precision(
    found: Sequence[Detections], dataset: Dataset, classes: dict[int, int]
) -> dict[str, float | None]:
    """From 0 to 100, over the matched classes; None for a size of which there are no objects."""
    coco = evaluator()
    truth = coco.COCO(_as_coco(dataset, set(classes.values())))
    results = truth.load_res(_result_rows(found, classes))
    evaluation = coco.COCOeval(truth, results, "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.summarize()
    scores = zip(METRICS, evaluation.stats, strict=False)
    return {name: None if score < 0 else 100 * float(score) for name, score in scores}


def _as_coco(dataset: Dataset, scored: set[int]) -> dict[str, Any]:
    objects = [
        {
            "image_id": image_id,
            "category_id": truth.class_id,
            "bbox": list(truth.xywh),
            "area": truth.area,
            "iscrowd": int(truth.is_crowd),
        }
        for image_id, sample in enumerate(dataset.samples)
        for truth in sample.objects
        if truth.class_id in scored
    ]
    return {
        "images": [{"id": i, "width": 0, "height": 0} for i in range(len(dataset.samples))],
        "categories": [{"id": i, "name": str(i)} for i in sorted(scored)],
        "annotations": [{"id": i, **entry} for i, entry in enumerate(objects, 1)],
    }


def _result_rows(found: Sequence[Detections], classes: dict[int, int]) -> np.ndarray:
    """Image, left, top, width, height, score and class."""
    tables = []
    for image_id, detections in enumerate(found):
        class_ids = [classes.get(class_id, -1) for class_id in detections.class_id.tolist()]
        corner, opposite = np.split(detections.xyxy.astype(float), 2, axis=1)
        image_ids, size = np.full(len(corner), image_id), opposite - corner
        tables.append(np.column_stack([image_ids, corner, size, detections.confidence, class_ids]))
    rows = np.concatenate(tables)
    return rows[rows[:, -1] >= 0]
