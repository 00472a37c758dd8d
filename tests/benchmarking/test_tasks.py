"""A benchmark scores each task by its own measure, and names it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.datasets import label_with, write_scenes
from tests.support.shapes import write_shapes
from yolo_deploy.core.spec import task_of
from yolo_deploy.io.datasets import load_dataset

QUICK = ("--seconds", 0, "--device", "cpu", "--backend", "onnxruntime")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    pytest.importorskip("torch")
    from tests.support.modules import TASK_SPECS, task_module

    folder = tmp_path_factory.mktemp("tasks")
    return {
        name: yd.export(task_module(name), TASK_SPECS[name], output=folder / f"{name}.onnx")
        for name in ("segment", "pose", "obb")
    }


def own_labels(model, root):
    detector = yd.Detector(model)
    results = [found[:8] for found in detector(write_scenes(root / "images", 2))]
    # Each class's labels must be its best detections in any image, for an AP of 100.
    least = max(found.confidence[-1] for found in results)
    return write_shapes(root, [r[r.confidence >= least] for r in results], list(detector.labels))


@pytest.mark.parametrize(
    "name, metric, columns, definition",
    [
        ("segment", "mask AP", "mask AP AP50 AP75 APs APm APl box AP", "the IoU of masks"),
        ("pose", "keypoint AP", "keypoint AP AP50 AP75 APm APl box AP", "by OKS"),
        ("obb", "OBB AP", "OBB AP AP50 AP75 APs APm APl", "the IoU of rotated boxes"),
    ],
)
def test_every_output_names_the_measure(run, exported, tmp_path, name, metric, columns, definition):
    pytest.importorskip("matplotlib")
    data = own_labels(exported[name], tmp_path / "set")["coco"]
    options = ("--data", data, "--batch", 3, "--min-ap", 99, "--report", "r.html")
    printed = run("bench", exported[name], *QUICK, *options).out
    assert " ".join(printed.splitlines()[0].split()).endswith(f"FPS {columns}")
    assert definition in printed and f"with 100.00 {metric} at" in printed
    (row,) = json.loads(Path("r.json").read_text())
    assert (row["metric"], row["ap"]) == (metric, pytest.approx(100))
    assert row["box_ap"] == (None if name == "obb" else pytest.approx(100))
    page = Path("r.html").read_text()
    assert f"Speed against {metric}" in page and f"{metric[1:]} per class" in page
    assert f"<td>{row['results_ms'] / 3:.2f}</td>" in page
    assert ("masks in source pixels</th>" in page) == (name == "segment")


def test_different_measures_are_never_ranked(run, exported):
    error = run("bench", exported["segment"], exported["pose"], *QUICK).err
    assert "different measures, mask AP and keypoint AP" in error


def test_labels_that_cannot_score_the_model_are_refused(run, exported, tmp_path):
    boxes = label_with(detector := yd.Detector(exported["segment"]), tmp_path / "boxes", 1)
    for form in ("coco", "yaml", "voc"):
        assert "has no masks" in run("bench", exported["segment"], "--data", boxes[form]).err
    with pytest.raises(yd.YoloDeployError, match="has no masks"):
        detector.evaluate(load_dataset(boxes["coco"]))


@pytest.mark.long
@pytest.mark.parametrize(
    "name, labels, images, max_det, expected",
    [
        ("yolo11n-seg-dq", "coco-seg/instances.json", None, 100, {"ap": 30.59, "box_ap": 36.37}),
        ("yolo26n-seg-dq", "coco-seg/instances.json", None, 100, {"ap": 33.70, "box_ap": 37.53}),
        ("yolo11n-pose", "coco-seg/person_keypoints.json", None, 100, {"ap": 46.83}),
        ("yolo26n-pose-dq", "coco-seg/person_keypoints.json", None, 100, {"ap": 50.35}),
        ("yolo11n-dq", "coco-val/annotations.json", 100, 100, {"ap": 40.90}),
        ("yolo26n-dq", "coco-val/annotations.json", 100, 100, {"ap": 42.89}),
        ("yolov8n-obb-dq", "dota8/annotations.json", None, 300, {"ap": 62.47}),
        ("deimv2-atto", "coco-val/annotations.json", 100, 300, {"ap": 27.23}),
    ],
)
def test_trained_models_have_their_source_s_ap(
    data, tmp_path, monkeypatch, name, labels, images, max_det, expected
):
    """The source was scored at COCO's own maxDets, which we would raise for DOTA's 110 ships."""
    if "obb" in name:
        monkeypatch.setattr("yolo_deploy.io.datasets.shape_precision.max_det_for", lambda *_: 100)
    options = {"family": "deim" if "deim" in name else None, "output": tmp_path / "m.onnx"}
    detector = yd.Detector(yd.export(data / f"models/{name}.onnx", **options))
    task = task_of(detector.spec)
    dataset = task.load_dataset(data / labels)

    def predict(batch, thresholds):
        return detector.predict(batch, replace(thresholds, max_det=max_det))

    dataset = replace(dataset, samples=dataset.samples[:images])
    scores = task.evaluate(predict, 1, detector.spec, dataset, lambda _: None)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.1)
