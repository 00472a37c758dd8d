"""COCO's average precision."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.datasets.dataset import Truth
from yolo_deploy.detections import Detections
from yolo_deploy.extras import require

METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


@dataclass(frozen=True)
class Scores:
    """From 0 to 100. A size or a class of which there are no objects has no AP."""

    overall: dict[str, float | None]
    by_class: dict[int, float]

    @property
    def ap(self) -> float:
        return self.overall["ap"] or 0.0


def evaluator() -> Any:
    return require("hotcoco", "bench")


def average_precision(
    found: Sequence[Detections], truths: Sequence[Sequence[Truth]], classes: dict[int, int]
) -> Scores:
    """One entry of each for each image. `classes` maps the model's to those that are scored."""
    coco, scored = evaluator(), sorted(set(classes.values()))
    truth = coco.COCO(_as_coco(truths, scored))
    evaluation = coco.COCOeval(truth, truth.load_res(_result_rows(found, classes)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.summarize()
    overall = zip(METRICS, evaluation.stats, strict=False)
    # Its axes are overlap, recall, class, object size and the cap on detections.
    by_class = np.asarray(evaluation.eval["precision"])[:, :, :, 0, -1].mean((0, 1))
    return Scores(
        {name: None if score < 0 else 100 * float(score) for name, score in overall},
        {c: 100 * score for c, score in zip(scored, by_class.tolist(), strict=True) if score >= 0},
    )


def _as_coco(truths: Sequence[Sequence[Truth]], scored: list[int]) -> dict[str, Any]:
    wanted = set(scored)
    objects = [
        {
            "image_id": image_id,
            "category_id": truth.class_id,
            "bbox": list(truth.xywh),
            "area": truth.area or truth.xywh[2] * truth.xywh[3],
            "iscrowd": int(truth.is_crowd),
        }
        for image_id, in_image in enumerate(truths)
        for truth in in_image
        if truth.class_id in wanted
    ]
    return {
        "images": [{"id": i, "width": 0, "height": 0} for i in range(len(truths))],
        "categories": [{"id": i, "name": str(i)} for i in scored],
        "annotations": [{"id": i, **entry} for i, entry in enumerate(objects, 1)],
    }


def _result_rows(found: Sequence[Detections], classes: dict[int, int]) -> NDArray[Any]:
    """Image, left, top, width, height, score and class."""
    tables = []
    for image_id, detections in enumerate(found):
        class_ids = [classes.get(class_id, -1) for class_id in detections.class_id.tolist()]
        corner, opposite = np.split(detections.xyxy.astype(float), 2, axis=1)
        image_ids, size = np.full(len(corner), image_id), opposite - corner
        tables.append(np.column_stack([image_ids, corner, size, detections.confidence, class_ids]))
    rows = np.concatenate(tables)
    return np.asarray(rows[rows[:, -1] >= 0])
