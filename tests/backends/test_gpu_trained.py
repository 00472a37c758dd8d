"""Trained models on real photographs: each way of calling the GPU gives the CPU's boxes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support import simulation
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.gpu_backends import PLUGINS, TORCH
from tests.support.marks import long
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.io.images.reading import read_image
from yolo_deploy.tasks.detect import TASK as DETECT
from yolo_deploy.verification.comparison import Matches


@pytest.fixture(scope="module")
def trained(data_subset, tmp_path_factory):
    @cache
    def export(name, precision="fp32"):
        folder = tmp_path_factory.mktemp("trained")
        for path in (data_subset / "models").glob(f"{name}.*"):
            shutil.copyfile(path, folder / path.name)
        source = folder / f"{name}{'.onnx' if name == 'yolov8n' else '.cfg'}"
        int8 = {}
        if precision == "int8":  # With no budget to keep, every layer is quantized, and quickly.
            int8 = {"calib": folder / "calibration", "max_ap_drop": 100}
            int8["calib"].mkdir()
            for path in sorted((data_subset / "coco-train/images").iterdir())[:8]:
                shutil.copyfile(path, int8["calib"] / path.name)
        output = folder / f"{name}.onnx" if source.suffix == ".cfg" else folder / "ours.onnx"
        return yd.export(source, precision=precision, output=output, **int8)

    return export


@pytest.fixture(scope="module")
def darknets_boxes(data_subset):
    return json.loads((data_subset / "reference/detections.json").read_text())["yolov4-tiny"]


def test_darknets_own_boxes(start, trained, data_subset, darknets_boxes):
    with start(trained("yolov4-tiny"), batch=3) as detector:
        results = detector([data_subset / name for name in darknets_boxes], confidence=0.05)
    for found, rows in zip(results, darknets_boxes.values(), strict=True):
        assert_same_boxes(rows_of(found), rows, pixels=0.5, score=0.002)


def check_every_way_of_calling(start, onnx, photos):
    with start(onnx, batch=3) as detector, ThreadPoolExecutor(8) as pool:
        assert sorted(detector.runner.graphs) == [("enqueue_model", size) for size in (1, 2, 3)]
        ways = {
            "singly": [detector(photo) for photo in photos],
            "in batches": detector(photos),
            "from eight threads": list(pool.map(detector, photos)),
            "in a stream": [frame.detections for frame in detector.stream(photos)],
        }
    expected = yd.Detector(onnx)(photos, confidence=0.1)
    for way, results in ways.items():
        matches = Matches(TOLERANCES[detector.spec.precision])
        for found, wanted in zip(results, expected, strict=True):
            matches.add(DETECT.compare(found, wanted, matches.tolerance, 0.3, (False, False)))
        assert matches.agree and matches.matched > 15, (way, matches.matched, matches.unmatched)
    for alone, threaded in zip(ways["singly"], ways["from eight threads"], strict=True):
        np.testing.assert_array_equal(rows_of(alone), rows_of(threaded))


@pytest.fixture(scope="module")
def photos(data_subset, darknets_boxes):
    return [read_image(data_subset / name) for name in list(darknets_boxes)[:8]]


@pytest.mark.parametrize("start", [PLUGINS], indirect=True)
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov8n"])
@pytest.mark.parametrize("precision", ["fp32", long("fp16"), long("int8")])
def test_an_engine_gives_the_boxes_of_the_cpu(start, trained, photos, name, precision, request):
    if simulation.IS_ACTIVE and precision == "int8":
        request.getfixturevalue("fp16_rounding")
    check_every_way_of_calling(start, trained(name, precision), photos)


@pytest.mark.parametrize("start", [TORCH], indirect=True)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_pytorch_gives_the_boxes_of_the_cpu(start, trained, photos, precision):
    check_every_way_of_calling(start, trained("yolov4-tiny", precision), photos)
