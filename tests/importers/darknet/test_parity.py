"""Compares exported models with the outputs of Darknet itself.

The built-in architectures need only tests/stored/darknet, whose README says how its outputs were
recorded. The other official cfgs and the trained models need the test data in ../shared.
"""

import contextlib
import hashlib
import json
import runpy
import shutil
import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, output_rows, rows_of
from tests.support.marks import long
from tests.support.seeded_weights import seeded_image, write_seeded_weights
from tests.support.stored import STORED
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.io.datasets import load_dataset

SMALL_BUILT_INS = ["yolov1-tiny", "yolov3-tiny", "yolov4-tiny", "yolov4-micro"]
LARGE_BUILT_INS = [name for name in BUILT_IN if name not in SMALL_BUILT_INS]
# A cfg that equals a built-in, as test_cfg.py checks, is left out so that no network runs twice.
# yolov3-tiny is here because its cfg has another anchor mask than the built-in.
CFGS = "enet-coco yolov2-tiny yolov2 yolov3-tiny-prn yolov3-tiny yolov4-tiny-3l yolov7-tiny"
LARGE_CFGS = """
    Gaussian_yolov3_BDD yolov4-csp yolov4-p6 yolov4-sam-mish-csp-reorg-bfm yolov4x-mish yolov7
"""
TRAINED = ["yolov4-tiny", "yolo-fastest-1.1-xl", "MobileNetV2-YOLOv3-Nano-voc"]


@pytest.fixture(scope="session")
def weights_tool(data):
    """Load the test data's weight generator, which covers the layers that no built-in has."""
    return SimpleNamespace(**runpy.run_path(str(data.parent / "tools/seeded_weights.py")))


@pytest.fixture
def scratch(tmp_path):
    """Yield a folder that is deleted after the test, as the models add up to gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    @cache
    def export(name, precision="fp32"):
        output = tmp_path_factory.mktemp("trained") / f"{name}.onnx"
        return yd.export(data / f"models/{name}.cfg", precision=precision, output=output)

    return export


def assert_heads_match(model, image, reference):
    for index, head in enumerate(open_session(model).run(None, {"images": image})):
        assert list(head.shape[1:]) == reference[f"head{index}_shape"].tolist()
        step = int(reference.get(f"head{index}_step", 13 if head.size > 5000 else 1))
        np.testing.assert_allclose(
            head.ravel()[::step], reference[f"head{index}"], atol=1e-3, rtol=0
        )
    assert f"head{index + 1}" not in reference


def assert_detections_match(session, feeds, darknet_rows):
    (found,) = output_rows(session.run(None, feeds))
    height, width = feeds["images"].shape[2:]
    centre, size, score_and_class = np.split(darknet_rows, 3, axis=1)
    corners = np.hstack([centre - size / 2, centre + size / 2]) * ([width, height] * 2)
    assert_same_boxes(found, np.hstack([corners, score_and_class]), pixels=0.2, score=1e-3)


def assert_export_matches(source, weights, reference, request):
    """Export a cfg or a built-in, and compare its heads and its results with Darknet's."""
    assert hashlib.sha256(weights.read_bytes()).hexdigest() == reference["weights_sha256"], (
        "Darknet ran on other weights than these: the layers or the generator have changed."
    )
    _, height, width = reference["input_shape"].tolist()
    image = seeded_image(1, height, width)[None]

    output = weights.with_suffix(".onnx")
    path = yd.export(source, weights=weights, size=(width, height), output=output)

    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    assert_heads_match(model, image, reference)
    tune_for_cpu(model)
    assert_heads_match(model, image, reference)
    if "detections" in reference:
        session = onnxruntime.InferenceSession(path)
        feeds = {"images": image, "confidence": np.float32([reference["confidence"]])}
        assert_detections_match(session, feeds, reference["detections"])
        if "detections_low_iou" in reference:
            # Few boxes overlap much, so only a low threshold tells the kinds of NMS apart.
            feeds["iou"] = np.float32([0.05])
            assert_detections_match(session, feeds, reference["detections_low_iou"])
    else:
        (result,) = onnxruntime.InferenceSession(path).run(None, {"images": image})
        np.testing.assert_allclose(result[0], reference["head0"], atol=1e-5)
        pixels = np.uint8(seeded_image(2, 240, 320).transpose(1, 2, 0) * 255)
        assert yd.Classifier(path)(pixels).probabilities.sum() == pytest.approx(1)
    # Without TensorRT the comparisons above still count, so the test must not show as skipped.
    with contextlib.suppress(pytest.skip.Exception):
        request.getfixturevalue("tensorrt")
        engine = yd.build(path, output=path.with_suffix(".engine"))
        assert engine.stat().st_size > weights.stat().st_size / 2


@pytest.mark.parametrize("name", [*SMALL_BUILT_INS, *map(long, LARGE_BUILT_INS)])
def test_built_in(name, scratch, request):
    weights = scratch / "seeded.weights"
    write_seeded_weights(weights, BUILT_IN[name]())
    assert_export_matches(name, weights, np.load(STORED / f"darknet/{name}.npz"), request)


@pytest.mark.parametrize("name", [*CFGS.split(), *map(long, LARGE_CFGS.split())])
def test_official_cfg(name, data, weights_tool, scratch, request):
    cfg, weights = data / f"cfg/{name}.cfg", scratch / "seeded.weights"
    weights_tool.write_weights(cfg, weights, seed=0, small_variance=True)
    assert_export_matches(cfg, weights, np.load(data / f"reference/{name}.npz"), request)


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_trained_model(name, backend, data, trained):
    expected = json.loads((data / "reference/detections.json").read_text())[name]
    assert len(expected) == 20
    model = data / f"models/{name}.cfg" if backend == "torch" else trained(name)
    with yd.Detector(model, backend=backend, device="cpu", confidence=0.05) as detector:
        for image, rows in expected.items():
            assert_same_boxes(rows_of(detector(data / image)), rows, pixels=0.5, score=0.002)


@pytest.mark.parametrize(
    "name, precision, darknet_ap, tolerance",
    [
        ("yolov4-tiny", "fp32", 24.04, 0.1),
        long("yolov4-tiny", "fp16", 24.04, 0.2),
        ("yolo-fastest-1.1-xl", "fp32", 18.57, 0.1),
    ],
)
def test_ap(name, precision, darknet_ap, tolerance, data, trained):
    pytest.importorskip("hotcoco")
    dataset = load_dataset(data / "coco-val/annotations.json")
    with yd.Detector(trained(name, precision)) as detector:
        assert detector.evaluate(dataset)["ap"] == pytest.approx(darknet_ap, abs=tolerance)


def test_a_built_in_loads_the_official_weights(data, tmp_path):
    models = data / "models"
    files = ["--weights", models / "yolov4-tiny.weights", "--names", models / "coco.names"]

    def run(*arguments):
        command = [sys.executable, "-m", "yolo_deploy", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    run("export", "yolov4-tiny", *files, "--fp16", "-o", tmp_path / "v4t.onnx")
    result = json.loads(run("detect", tmp_path / "v4t.onnx", data / "media/dog.jpg", "--json"))
    assert [box["label"] for box in result["detections"]] == ["dog", "truck", "bicycle", "car"]
