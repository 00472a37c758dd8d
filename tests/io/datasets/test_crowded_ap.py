"""AP on images with more objects than COCO's 100 detections."""

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.datasets import write_cells, write_exact_model
from yolo_deploy.io.datasets import average_precision as scoring
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.datasets.dataset import Annotation

pytest.importorskip("hotcoco")


def detections(xywh, scores, classes):
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    return yd.Detections(np.float32(xyxy), np.float32(scores), np.int32(classes))


def test_2000_exact_detections_score_100():
    boxes = np.array([(5 * (n % 50), 5 * (n // 50), 8, 8) for n in range(2000)], float)
    found = detections(boxes, np.linspace(1, 0.5, 2000), np.zeros(2000))
    scores = scoring.average_precision(
        [found], [[Annotation(0, tuple(box)) for box in boxes]], {0: 0}
    )
    assert scores.ap == pytest.approx(100)


def test_a_crowd_is_scored_in_parts_whose_size_does_not_grow():
    boxes = np.array([(5 * (n % 50), 5 * (n // 50), 8, 8) for n in range(2000)], float)
    of_objects, of_detections = scoring.partition_crowded_image(
        boxes, np.zeros(2000, bool), boxes + 0.1
    )
    assert np.bincount(of_objects).max() <= 100
    np.testing.assert_array_equal(of_objects, of_detections)


def test_ap_of_a_crowd_equals_pycocotools_with_the_same_cap():
    """With overlaps, crowd regions, tied scores, and more detections than even the raised cap."""
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    random, annotations, found = np.random.default_rng(0), [], []
    for count, copies in ((5, 2), (105, 5), (0, 0), (101, 1)):
        boxes = np.hstack([random.uniform(0, 200, (count, 2)), random.uniform(9, 120, (count, 2))])
        classes, crowds = random.random((2, count)) < [[0.2], [0.05]]
        rows = zip(classes.tolist(), boxes.tolist(), crowds.tolist(), strict=True)
        annotations.append(
            [Annotation(int(c), tuple(box), is_crowd=crowd) for c, box, crowd in rows]
        )
        near = np.abs(np.tile(boxes, (copies, 1)) + random.normal(0, 4, (count * copies, 4)))
        found.append(detections(near, random.random(len(near)).round(1), np.tile(classes, copies)))
    scores = scoring.average_precision(found, annotations, {0: 0, 1: 1})

    ground_truth = coco.COCO()
    ground_truth.dataset = {"info": {}, **scoring._as_coco(annotations, [0, 1])}
    ground_truth.createIndex()
    results = [
        [image, left, top, right - left, bottom - top, score, class_id]
        for image, own in enumerate(found)
        for (left, top, right, bottom), score, class_id in zip(
            own.xyxy.tolist(), own.confidence.tolist(), own.class_id.tolist(), strict=True
        )
    ]
    evaluation = cocoeval.COCOeval(ground_truth, ground_truth.loadRes(np.array(results)), "bbox")
    evaluation.params.maxDets = [315]
    evaluation.evaluate()
    evaluation.accumulate()
    expected = 100 * evaluation.eval["precision"][..., 0].mean((0, 1, 2))
    sizes = ("ap", "ap_small", "ap_medium", "ap_large")
    assert [scores.overall[name] for name in sizes] == pytest.approx(expected)
    assert scores.max_det == 315 < (found[1].class_id == 0).sum()


def test_bench_raises_the_cap_and_says_so(run, tmp_path):
    data = write_cells(tmp_path, [[0] * 200, [0]], ["cell"], side=160)["coco"]
    options = ("--backend", "torch", "--device", "cpu", "--seconds", 0)
    printed = run("bench", write_exact_model(tmp_path, side=160), "--data", data, *options).out
    assert printed.splitlines()[1].split()[-6] == "100.00"
    assert "AP counts up to 600 detections" in printed


@pytest.mark.parametrize("objects, needed", [(1, 300), (100, 300), (400, 1200)])
def test_the_detections_that_a_dataset_needs(tmp_path, objects, needed):
    data = write_cells(tmp_path, [[0], [0] * objects], ["cell"], side=160)["coco"]
    assert scoring.detections_needed(load_dataset(data)) == needed
