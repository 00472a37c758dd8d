"""Our AP equals that of pycocotools."""

import copy

import numpy as np
import pytest

from tests.support.coco import CATEGORY_IDS, random_coco, write_coco
from yolo_deploy import Detections
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.datasets.average_precision import METRICS, average_precision


def near_misses(dataset):
    random, found = np.random.default_rng(1), []
    for sample in dataset.samples:
        rows = [[*item.xywh, item.class_id] for item in sample.objects] * 2 + [[9, 9, 40, 40, 1]]
        xywh = np.abs(np.array(rows)[:, :4] + random.normal(0, 4, (len(rows), 4)))
        xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).astype(np.float32)
        scores = random.random(len(rows), np.float32)
        found.append(Detections(xyxy, scores, np.int32([row[4] for row in rows])))
    return found


@pytest.mark.parametrize("scored", [[0, 1, 2], [0, 2]])
def test_ap_equals_pycocotools(tmp_path, scored):
    pytest.importorskip("hotcoco")
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    content = random_coco()
    dataset = load_dataset(write_coco(tmp_path, content))
    found = near_misses(dataset)
    ground_truth = coco.COCO()
    ground_truth.dataset = copy.deepcopy(content)
    ground_truth.createIndex()
    results = [
        {
            "image_id": image["id"],
            "category_id": CATEGORY_IDS[class_id],
            "bbox": [left, top, right - left, bottom - top],
            "score": float(score),
        }
        for image, boxes in zip(content["images"], found, strict=True)
        for (left, top, right, bottom), score, class_id in zip(
            boxes.xyxy.tolist(), boxes.confidence, boxes.class_id, strict=True
        )
    ]
    evaluation = cocoeval.COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluation.params.catIds = [CATEGORY_IDS[index] for index in scored]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    expected = dict(zip(METRICS, 100 * evaluation.stats, strict=False))
    scores = average_precision(found, [s.objects for s in dataset.samples], {i: i for i in scored})
    assert min(expected.values()) > 1
    assert scores.overall == pytest.approx(expected)
    by_class = 100 * evaluation.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    assert scores.by_class == pytest.approx(dict(zip(scored, by_class, strict=True)))


def test_no_detections_score_zero(tmp_path):
    pytest.importorskip("hotcoco")
    dataset = load_dataset(write_coco(tmp_path, random_coco()))
    nothing = [found[:0] for found in near_misses(dataset)]
    assert (
        average_precision(nothing, [s.objects for s in dataset.samples], {0: 0}).overall["ap"] == 0
    )
