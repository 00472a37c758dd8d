"""Segmentation, pose and oriented-box files are read in the one way that decodes as they do."""

import numpy as np
import pytest
import torch
from torch import nn

import yolo_deploy as yd
from tests.support.families import Anchored, ThreeBranches, write_onnx
from yolo_deploy.graph.postprocess.standalone import decode_every_prediction
from yolo_deploy.importers.loading import SourceOptions, load_for_frames, load_source
from yolo_deploy.io.images.synthetic import probe_input

# Where the classes are as many as another branch's channels, the shapes allow a wrong reading.
CASES = {
    "masks": {"task": "segment"},
    "as many classes as coefficients": {"task": "segment", "classes": 6},
    "as many classes as box values": {"task": "segment", "bins": 1, "classes": 4, "keep": 9},
    "keypoints": {"task": "pose", "keypoints": (2, 3)},
    "keypoints of two values": {"task": "pose", "keypoints": (3, 2), "classes": 6},
    "keypoints that look like YOLOX": {"task": "pose", "bins": 1, "classes": 1, "keep": 9},
    "three equal branches": {"task": "pose", "bins": 1, "classes": 4, "keypoints": (2, 2)},
    "an angle and one class": {"task": "obb", "classes": 1},
    "an angle in radians": {"task": "obb", "bins": 1, "keep": 9},
}


def assert_decodes_as(module, source):
    """Compare the scores and what follows them, on an image that the importer has not seen."""
    pixels, module.keep = probe_input(source.spec, 2)[1:], 0
    with torch.no_grad():
        theirs = module(torch.from_numpy(pixels))
    rows = (theirs[0] if module.task == "segment" else theirs)[0].numpy().T
    ours = decode_every_prediction(source.heads(pixels), source.spec)
    _, (scores,), (extras,), *_ = ours
    np.testing.assert_allclose(scores, rows[:, 4 : 4 + module.classes], atol=1e-5)
    expected = rows[:, 4 + module.classes :]
    if module.task == "obb":
        expected = np.hstack([rows[:, :4], expected])
    np.testing.assert_allclose(extras.reshape(len(rows), -1), expected, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_a_file_with_no_metadata_is_read_rightly(tmp_path, case):
    module = write_onnx(path := tmp_path / "m.onnx", ThreeBranches, metadata=False, **CASES[case])
    source = load_source(path, SourceOptions(family="ultralytics"))
    assert (source.spec.task, source.spec.max_detections) == (module.task, module.keep or None)
    assert_decodes_as(module, source)


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_another_shape(tmp_path, task):
    module = write_onnx(path := tmp_path / "m.onnx", ThreeBranches, task=task)
    source = load_for_frames(path, SourceOptions(size=128), "90x160")
    assert (source.spec.width, source.spec.height) == (80, 128)
    assert_decodes_as(module, source)


def test_a_rotated_nms_is_not_taken_for_an_nms_free_head(tmp_path):
    def suppress(decoded):
        best = decoded[0].T[decoded[0, 4].topk(9)[1]]
        return (best * ((best @ best.T).triu(1).sum(0) < 1)[:, None])[None]

    path, options = tmp_path / "m.onnx", {"opset": 14, "wrap": (None, suppress)}
    write_onnx(path, ThreeBranches, task="obb", **options)
    spec = load_source(path).spec
    assert (spec.task, spec.thresholds.iou) == ("obb", 0.7)


class AnchoredMasks(Anchored):
    def __init__(self):
        super().__init__()
        self.prototypes = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        return super().forward(x), self.prototypes(self.trunk(x)[0])


@pytest.mark.parametrize(
    "file, message",
    [
        *(({"task": task, "gain": 1.5}, "does not decode") for task in ("segment", "pose", "obb")),
        ({"task": "pose", "metadata": False}, "Give `family=`: .* ultralytics"),
        ({"task": "pose", "metadata": {"names": ["a", "b"]}}, "names 2 classes"),
        ({"task": "segment", "wrap": (None, lambda y: y[0])}, "does not decode"),
        ({"make": AnchoredMasks}, "as YOLOv5-seg does"),
    ],
)
def test_refusals(tmp_path, file, message):
    write_onnx(path := tmp_path / "m.onnx", **{"make": ThreeBranches} | file)
    with pytest.raises(yd.YoloDeployError, match=message):
        load_source(path)
