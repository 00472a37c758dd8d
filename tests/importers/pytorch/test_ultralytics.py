"""An Ultralytics .pt file imports without that package, or is refused with the way to export it.

benchmarks/ultralytics_check.py compares every kind of layer with the package's own.
"""

import json
import sys
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import yolo_deploy as yd
from tests.support.marks import long
from yolo_deploy.importers.loading import load_source

PIXELS = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
_PACKAGES = {}


@pytest.fixture(autouse=True)
def without_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "ultralytics.nn.tasks", None)


@cache
def saved_class(package, name, base):
    """Return an empty class that pickles under this name."""
    found = type(name, (base,), {"__module__": package})
    setattr(_PACKAGES.setdefault(package, SimpleNamespace()), name, found)
    return found


def layer(name, package="ultralytics.nn.modules.block", base=nn.Module, **attributes):
    found = saved_class(package, name, base)()
    for key, value in {"f": -1, **attributes}.items():
        setattr(found, key, value)
    return found


def stem(**more):
    """Return a convolution with 4 channels at stride 8."""
    norm = nn.BatchNorm2d(4).eval()
    nn.init.uniform_(norm.running_var, 0.5, 2)
    parts = {"conv": nn.Conv2d(3, 4, 8, 8, bias=False), "bn": norm, "act": nn.SiLU()}
    return layer("Conv", **parts | more)


def run_stem(first, pixels=PIXELS):
    return first.act(first.bn(first.conv(pixels)))


def branch(channels):
    return nn.ModuleList([nn.Conv2d(4, channels, 1)])


def head(name, **attributes):
    common = {"f": [0], "nc": 2, "reg_max": 1, "stride": torch.tensor([8.0])}
    return layer(name, **common | {"cv2": branch(4), "cv3": branch(2)} | attributes)


def save(path, kind, *layers, **attributes):
    model = layer(f"{kind}Model", "ultralytics.nn.tasks", model=nn.Sequential(*layers))
    vars(model).update(names={0: "cat", 1: "dog"}, **attributes)
    parents = {package.partition(".")[0]: SimpleNamespace() for package in _PACKAGES}
    with mock.patch.dict(sys.modules, parents | _PACKAGES):
        torch.save({"model": model, "train_args": {"imgsz": 32}}, path)
    return path


@pytest.fixture
def load(tmp_path):
    return lambda *model, **more: load_source(save(tmp_path / "m.pt", *model, **more))


def assert_outputs(source, *expected):
    for found, wanted in zip(source.heads(PIXELS.numpy()), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach(), atol=1e-5)


def assert_reference_poses(detector, data):
    images = json.loads((data / "reference/tasks/yolo11n-pose.json").read_text())["images"]
    for image, expected in images.items():
        found = detector(data / image)
        np.testing.assert_allclose(found.confidence, expected["scores"], atol=1e-4)
        for field in expected.keys() & {"xyxy", "keypoints"}:
            np.testing.assert_allclose(getattr(found, field), expected[field], atol=0.01)


def test_the_official_pose_model_gives_ultralytics_results(data):
    assert_reference_poses(yd.Detector(data / "models/yolo11n-pose.pt", backend="torch"), data)


@pytest.mark.parametrize("name", [long("yolo11n-pose.pt")])
def test_the_official_pose_model_exports_in_one_step(run, data, name):
    run("export", data / "models" / name, "-o", "pose.onnx")
    assert_reference_poses(yd.Detector("pose.onnx"), data)


@pytest.mark.parametrize(("name", "kind"), [("OBB", "rotated"), ("OBB26", "rotated_radians")])
def test_an_angle_goes_between_the_box_and_the_classes(load, name, kind):
    source = load("OBB", first := stem(), last := head(name, cv4=branch(1), ne=1))
    assert (source.spec.task, source.spec.heads[0].kind) == ("obb", kind)
    assert source.spec.labels == ("cat", "dog")
    parts = [x[0](run_stem(first)) for x in (last.cv2, last.cv4, last.cv3)]
    assert_outputs(source, torch.cat(parts, 1))


def test_a_model_with_only_its_nms_free_branch_uses_that(load):
    branches = {"cv2": branch(4), "cv3": branch(2), "cv4": branch(4), "cv4_kpts": branch(6)}
    renamed = dict.fromkeys(branches) | {f"one2one_{k}": v for k, v in branches.items()}
    source = load("Pose", first := stem(), head("Pose26", kpt_shape=[3, 2], **renamed))
    assert source.spec.task_options == {"keypoints": 3, "values": 2, "scale": 1, "offset": 0.5}
    assert source.spec.thresholds.iou == 1
    box, classes, features = (branches[k][0](run_stem(first)) for k in ("cv2", "cv3", "cv4"))
    assert_outputs(source, torch.cat([box, classes], 1), branches["cv4_kpts"][0](features))


def test_prototypes_are_the_last_output(load):
    steps = {name: nn.Conv2d(4, 4, 1) for name in ("cv1", "cv2", "cv3")}
    proto = layer("Proto", upsample=nn.ConvTranspose2d(4, 4, 2, 2), **steps)
    last = head("Segment", cv4=branch(4), nm=4, proto=proto)
    source = load("Segmentation", first := stem(), last)
    assert source.spec.task_options == {"coefficients": 4, "prototype_stride": 4}
    box, classes, coefficients = (x[0](run_stem(first)) for x in (last.cv2, last.cv3, last.cv4))
    prototypes = proto.cv3(proto.cv2(proto.upsample(proto.cv1(run_stem(first)))))
    assert_outputs(source, torch.cat([box, classes], 1), coefficients, prototypes)


def test_a_classifier_keeps_the_normalization_that_it_was_trained_with(load):
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.25]])
    normalize = layer("Normalize", "vision", mean=mean, std=std)
    transforms = layer("Compose", "vision", object, transforms=[normalize])
    last = layer("Classify", conv=nn.Identity(), pool=nn.AdaptiveAvgPool2d(1))
    last.linear = nn.Linear(4, 2)
    source = load("Classification", first := stem(), last, transforms=transforms)
    assert (source.spec.task, source.spec.fit) == ("classify", "antialiased-crop")
    features = run_stem(first, (PIXELS - mean[:, None, None]) / std[:, None, None])
    assert_outputs(source, last.linear(features.mean((2, 3))).softmax(1))


def test_a_call_in_the_pickle_is_never_made(load, tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "called"), "w")

    assert load("Detection", stem(), head("Detect", detect=Call())).spec.task == "detect"
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    ("kind", "first", "message"),
    [
        ("Detection", lambda: layer("A2C2f"), "the layer A2C2f.*`pip install ultralytics`"),
        ("Detection", lambda: stem(gate=nn.Sigmoid()), "a customized layer, model.0.gate"),
        ("Detection", lambda: layer("Mine", "my_layers"), "not installed: my_layers.Mine"),
        ("Detection", lambda: stem(act=None), "do not run"),
        ("RTDETRDetection", stem, "is an RT-DETR.*format=onnx"),
        ("World", stem, "is a World model"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_by_name(load, kind, first, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        load(kind, first(), head("Detect"))


def test_a_yolov5_checkpoint_names_its_own_exporter(run, data):
    assert "python export.py --weights" in run("export", data / "models/yolov5n.pt").err


@pytest.mark.parametrize("qat", [False, True])
@pytest.mark.parametrize(
    ("kind", "noun"), [("Pose", "pose"), ("Segmentation", "segmentation"), ("OBB", "rotated-box")]
)
def test_training_refuses_other_tasks_by_name(tmp_path, kind, noun, qat):
    path = save(tmp_path / "m.pt", kind, stem())
    with pytest.raises(yd.YoloDeployError, match=f"is a {noun} model.*only upright boxes"):
        yd.train(path, tmp_path, tmp_path / "run", qat=qat)
