"""Test that a benchmark scores the file that it timed, by class name."""

import html
import json
import re
from pathlib import Path

import onnxruntime
import pytest

import yolo_deploy as yd
from tests.support.datasets import label_with, write_every_format, write_scenes
from yolo_deploy.benchmarking.timing import describe_cpu
from yolo_deploy.core.spec import task_of
from yolo_deploy.io.datasets import load_dataset


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.09) as detector:
        yield detector


def average_precision(detector, data):
    task, dataset = task_of(detector.spec), load_dataset(data)
    return task.evaluate(detector.predict, 1, detector.spec, dataset, lambda _: None)["ap"]


def objects_in(found):
    return [(c, *box) for c, box in zip(found.class_id.tolist(), found.xyxy.tolist(), strict=True)]


def test_ap_follows_class_names_and_counts_boxes_on_an_image_with_no_objects(small, tmp_path):
    pytest.importorskip("hotcoco")
    (names := tmp_path / "model.names").write_text("car\ndog\nkite\n")
    onnx = yd.export(small().with_suffix(".cfg"), names=names, output=tmp_path / "a.onnx")
    detector, (image,) = yd.Detector(onnx, confidence=0.09), write_scenes(tmp_path / "images", 1)
    objects = [(2 - class_id, *box) for class_id, *box in objects_in(detector(image))]
    (twin := image.with_name("twin.png")).write_bytes(image.read_bytes())
    labels = write_every_format(tmp_path, [twin, image], [[], objects], ["kite", "dog", "car"])
    # Each right box ties with a wrong one on the twin.
    assert average_precision(detector, labels["coco"]) == pytest.approx(50)


def test_a_benchmark_says_how_it_measured_and_scores_the_file_that_it_timed(
    run, small, detector, tmp_path
):
    pytest.importorskip("hotcoco")
    pytest.importorskip("matplotlib")
    data, files = label_with(detector, tmp_path / "set")["yaml"], [small(), small("yolo", "int8")]
    options = ("--backend", "onnxruntime", "--device", "cpu", "--batch", 3, "--seconds", 0)
    printed = run("bench", *files, "--data", data, "--report", "speed.html", *options).out
    expected = [average_precision(yd.Detector(file), data) for file in files]
    assert expected[0] > expected[1] + 0.1
    rows = json.loads((tmp_path / "speed.json").read_text())
    assert [row["ap"] for row in rows] == pytest.approx(expected, abs=0.01)
    page = html.unescape(re.sub("<.*?>", " ", (tmp_path / "speed.html").read_text("utf-8")))
    for text in (" ".join(printed.split()), " ".join(page.split())):
        for statement in (
            "small 96x64 onnxruntime cpu int8 3 ",
            f"ONNX Runtime {onnxruntime.__version__}, {' '.join(describe_cpu().split())}",
            "ms a batch, median and p99, at confidence 0.25 and IoU 0.45",
            "FPS is from array to boxes",
            "on 4 images and 3 classes, at confidence 0.005 and IoU 0.45",
        ):
            assert statement in text


def test_a_damaged_image_is_an_error_in_an_ap_run(run, small, tmp_path):
    data = label_with(yd.Detector(small(), confidence=0.08), tmp_path, count=10)["coco"]
    Path("images/scene 9.png").write_bytes(b"\x89PNG")
    result = run("bench", small(), "--data", data, "--seconds", 0, "--report", "r.html")
    assert (result.status, result.out, Path("r.html").exists()) == (1, "", False)
    assert "scene 9.png is damaged" in result.err
