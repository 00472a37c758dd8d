"""A DETR's ONNX file is cut before its post-processor, and gives its own boxes with no NMS."""

import json

import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.families import Detr, write_onnx
from yolo_deploy.compression.error_estimator import _query_order
from yolo_deploy.core.tolerances import output_errors
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene, probe_input

SCENES = [generated_scene(120, 80, seed=3), generated_scene(70, 156, seed=4)]
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def write_detr(path, output="sizes", **options):
    options = {"metadata": output != "sizes", "opset": 16} | options
    return write_onnx(path, Detr, output=output, **options)


def own_boxes(module, image, spec):
    pixels = torch.from_numpy(preprocess([image], spec))
    with torch.no_grad():
        boxes, scores = module.queries((pixels - MEAN) / STD if module.patches else pixels)
    boxes, scores = boxes[0].numpy(), scores[0].numpy()
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    corners = corners.clip(0, 1) * (image.shape[1::-1] * 2)
    if module.output == "queries":
        return np.column_stack([corners, scores.max(1), scores.argmax(1)])
    queries, classes = np.divmod(np.argsort(-scores.ravel())[: module.KEEP], module.classes)
    return np.column_stack([corners[queries], scores[queries, classes], classes])


@pytest.mark.parametrize(
    "file, family, confidence",
    [
        ({}, "rtdetr", 0.6),
        ({"patches": True, "classes": 4, "opset": 17}, "deim", 0.4),
        ({"output": "pairs", "opset": 20}, None, 0.25),
        # With two classes this older output has six columns, as the newer one has.
        ({"output": "queries", "classes": 2, "metadata": False}, "ultralytics", 0.25),
    ],
)
def test_a_file_for_one_image_gives_its_own_boxes_in_a_batch(tmp_path, file, family, confidence):
    module = write_detr(tmp_path / "m.onnx", **file)
    path = yd.export(tmp_path / "m.onnx", family=family, output=tmp_path / "ours.onnx")
    with yd.Detector(path, batch=2, confidence=0.001) as detector:
        spec = detector.spec
        assert (spec.nms, spec.fit, spec.thresholds.confidence) == (False, "stretch", confidence)
        for image, found in zip(SCENES, detector(SCENES), strict=True):
            assert_same_boxes(rows_of(found), own_boxes(module, image, spec))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    module = write_detr(path := tmp_path_factory.mktemp("detr") / "m.onnx")
    return path, module


@pytest.fixture(scope="module")
def half(theirs):
    path = theirs[0]
    return yd.export(path, family="dfine", precision="fp16", output=path.with_name("half.onnx"))


def test_fp16_keeps_the_squares_of_a_norm_in_fp32(theirs, half):
    model, spec = load_artifact(half)
    types = {node.op_type: node.outputs[0].dtype.name for node in reversed(model.graph)}
    assert [types[name] for name in ("Conv", "Pow", "Sqrt")] == ["FLOAT16", "FLOAT", "FLOAT"]
    expected = own_boxes(theirs[1], SCENES[0], spec)[:5, 4]
    np.testing.assert_allclose(yd.Detector(half)(SCENES[0]).confidence[:5], expected, atol=0.01)


def test_fp16_is_refused_if_it_overflows(theirs, tmp_path, monkeypatch):
    monkeypatch.setattr("yolo_deploy.graph.passes.fp16._root_mean_square", lambda node: [])
    with pytest.raises(yd.YoloDeployError, match="Keep it in FP32"):
        yd.export(theirs[0], family="dfine", precision="fp16", output=tmp_path / "half.onnx")


def test_int8s_estimate_does_not_count_a_new_order_of_queries_as_an_error():
    random = np.random.default_rng(0)
    corners, scores = random.uniform(0, 100, (50, 2)), random.random((50, 3)) ** 4
    boxes, shuffled = np.hstack([corners, corners + 30]), random.permutation(50)
    noisy = [x[shuffled] * random.normal(1, 0.005, x.shape) for x in (boxes, scores)]
    np.testing.assert_array_equal(shuffled[_query_order([boxes, scores], noisy)], range(50))


def test_int8_is_exported_with_an_estimate(theirs, scenes, tmp_path):
    options = {"calib": scenes, "max_ap_drop": 100, "output": tmp_path / "m.onnx"}
    path = yd.export(theirs[0], family="dfine", precision="int8", **options)
    assert all(0 < drop < 5 for drop in yd.inspect(path).int8.ap_drop.values())
    assert len(yd.Detector(path, confidence=0.01)(SCENES[0]))


def test_it_builds_engines(half, tensorrt, tmp_path):
    for plugins in (True, False):
        engine = yd.build(half, batch=2, plugins=plugins, output=tmp_path / "m.engine")
        assert (b"YoloDecode" in engine.read_bytes()) == plugins


def test_queries_are_compared_in_any_order(theirs):
    source = load_source(theirs[0], SourceOptions(family="dfine"))
    (head,) = source.heads(probe_input(source.spec, 1))
    moved, broken = head.copy(), head.copy()
    moved[:, 0] += 0.01
    broken[0, 5, 0, 3] = np.nan
    errors = output_errors(source.spec, [head], [head[..., ::-1]])
    errors += [output_errors(source.spec, [head], [other])[0] for other in (moved, broken)]
    assert errors == pytest.approx([0, 0.01, np.inf], abs=1e-3)


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "is a DETR.* Give `family=`: rtdetr, dfine or deim"),
        ({"family": "yolov8"}, "is a DETR"),
        ({"family": "dfine", "size": "64x96"}, "has 96x64 built into its layers"),
        ({"family": "dfine", "frame": "100x100"}, "has 96x64 built into its layers"),
    ],
)
def test_wrong_options_are_refused(theirs, tmp_path, options, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        yd.export(theirs[0], output=tmp_path / "ours.onnx", **options)


@pytest.mark.parametrize(
    "file, message", [({"power": 2}, "does not decode its boxes"), ({"batch": 2}, "a batch of 2")]
)
def test_unknown_files_are_refused(tmp_path, file, message):
    write_detr(tmp_path / "m.onnx", "pairs", **file)
    with pytest.raises(yd.YoloDeployError, match=message):
        load_source(tmp_path / "m.onnx")


@pytest.mark.long
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_deimv2_gives_its_own_boxes(data, tmp_path, backend):
    path = yd.export(data / "models/deimv2-atto.onnx", family="deim", output=tmp_path / "m.onnx")
    images = json.loads((data / "reference/tasks/deimv2-atto.json").read_text())["images"]
    with yd.Detector(path, backend=backend, device="cpu") as detector:
        for name, expected in images.items():
            corners = np.clip(expected["xyxy"], 0, expected["shape"][::-1] * 2)
            rows = np.column_stack([corners, expected["scores"], expected["classes"]])
            assert_same_boxes(rows_of(detector(data / name)), rows, pixels=0.1)
