"""ModelSpec: what it stores, what it derives from its task, and what it refuses."""

import json
from dataclasses import replace

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.heads import make_spec
from yolo_deploy.core.spec import Thresholds

DETECTOR = make_spec(task_options={"keypoints": [17, 3]})
CLASSIFIER = yd.ModelSpec("c", 32, 32, ("cat", "dog"), (), "classify")


@pytest.mark.parametrize("spec", [DETECTOR, CLASSIFIER, replace(DETECTOR, nms=False)])
def test_it_reads_back_as_it_was_written(spec):
    assert yd.ModelSpec.from_json(spec.to_json(), "file") == spec
    assert hash(spec) == hash(replace(spec))


def test_numpy_numbers_are_stored_as_plain_ones():
    spec = replace(DETECTOR, pad_value=np.float32(0.5), width=np.int64(160))
    assert yd.ModelSpec.from_json(spec.to_json(), "file") == DETECTOR


def test_the_outputs_are_stored_by_name_for_other_languages():
    outputs = json.loads(replace(DETECTOR, max_detections=7).to_json())["outputs"]
    assert [(o["name"], o["dtype"], o["shape"]) for o in outputs] == [
        ("num_dets", "int32", [1]),
        ("det_boxes", "float32", [7, 4]),
        ("det_scores", "float32", [7]),
        ("det_classes", "int32", [7]),
    ]
    stored = json.loads(CLASSIFIER.to_json(with_labels=False))
    assert (stored["labels"], stored["outputs"][0]["shape"]) == ([], [2])


@pytest.mark.parametrize(
    "change",
    [
        {"width": "160"},
        {"width": 1.5},
        {"labels": [1, 2, 3]},
        {"labels": []},
        {"heads": []},
        {"pixel_scale": 0},
        {"pad_value": float("nan")},
        {"max_detections": 0},
        {"nms": "no"},
        {"format": "2"},
        {"heads": [{"kind": "yolo", "grid_width": 0, "grid_height": 1, "anchors": [[1, 1]]}]},
        {"heads": [{"kind": "yolo", "grid_width": 1, "grid_height": 1, "anchors": []}]},
    ],
)
def test_an_impossible_value_is_called_damage(change):
    text = json.dumps(json.loads(DETECTOR.to_json()) | change)
    with pytest.raises(yd.YoloDeployError, match="description in file is damaged"):
        yd.ModelSpec.from_json(text, "file")


def test_a_threshold_that_the_model_would_ignore_is_refused():
    without_nms = replace(DETECTOR, nms=False)
    assert without_nms.thresholds_with(0.5) == Thresholds(0.5, 1.0)
    for spec, change, message in (
        (without_nms, {"iou": 0.5}, "has no NMS, so `iou=` does not apply"),
        (without_nms, {"agnostic": True}, "has no NMS"),
        (CLASSIFIER, {"confidence": 0.5}, "has no boxes"),
        (CLASSIFIER, {"max_det": 5}, "is a classifier, so it has no boxes to limit"),
    ):
        with pytest.raises(yd.YoloDeployError, match=message):
            spec.thresholds_with(**change)
