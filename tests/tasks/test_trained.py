"""Trained models of each task give what their source programs gave."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import yolo_deploy as yd
from tests.support.marks import long


@pytest.mark.parametrize(
    "name",
    [
        "yolo11n-seg-dq",
        "yolo26n-pose-dq",
        *map(
            long, ["yolo26n-seg-dq", "yolo11n-pose", "yolov8n-obb-dq", "yolo11n-dq", "yolo26n-dq"]
        ),
    ],
)
def test_results_are_ultralytics_own(name, data, tmp_path):
    detector = yd.Detector(yd.export(data / f"models/{name}.onnx", output=tmp_path / "m.onnx"))
    images = json.loads((data / f"reference/tasks/{name}.json").read_text())["images"]
    for image, expected in images.items():
        found = detector(data / image, max_det=300)
        assert len(found) == len(expected["scores"])
        if "xywhr" in expected:  # In a crowd, rounding swaps boxes whose scores are nearly equal.
            found = found[[np.abs(found.xywhr - box).sum(1).argmin() for box in expected["xywhr"]]]
        np.testing.assert_array_equal(found.class_id, expected["classes"])
        np.testing.assert_allclose(found.confidence, expected["scores"], atol=1e-4)
        for field in expected.keys() & {"xyxy", "keypoints", "xywhr"}:
            np.testing.assert_allclose(getattr(found, field), expected[field], atol=0.005)
        for index, mask in enumerate(expected.get("masks", ())):
            assert coco_mask.iou([found.mask.rle(index)], [mask], [0]).item() > 0.99
