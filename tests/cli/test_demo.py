"""Test the `demo` command."""

import json
from pathlib import Path

import cv2
import numpy as np

import yolo_deploy as yd
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.core.spec import task_of
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.sample import CHECKPOINT
from yolo_deploy.sample.scenes import TRAINING_SEEDS, VALIDATION_SEEDS, unseen_seeds


def test_the_sample_finds_unseen_shapes_and_keeps_its_ap_in_int8(run, tensorrt):
    assert CHECKPOINT.stat().st_size <= 1_000_000
    assert min(unseen_seeds(0, 9)) > max(*TRAINING_SEEDS, *VALIDATION_SEEDS)
    result, folder = run("demo", "--seed", 7), Path("out/demo")
    assert result.status == 0, result.err
    assert "export my.cfg" in result.err.splitlines()[-1]
    report = json.loads((folder / "report.json").read_text())
    rows = {(r["size"], r["precision"]): r for r in report if r["device"] == "cpu"}
    fp32 = rows["192x192", "fp32"]
    assert fp32["ap50"] >= 90
    assert rows["128x128", "fp32"]["ap"] < fp32["ap"] - 5
    simulated = yd.Detector(reference_runner(folder / "shapes-192-int8.onnx"))
    spec, dataset = simulated.spec, load_dataset(folder / "scenes/data.yaml")
    tensorrt_ap = task_of(spec).evaluate(simulated.predict, 1, spec, dataset, lambda _: None)["ap"]
    others = [rows["192x192", "fp16"]["ap"], rows["192x192", "int8"]["ap"], tensorrt_ap]
    np.testing.assert_allclose(others, fp32["ap"], atol=0.5)
    assert len([*folder.glob("*.engine")]) == 3
    assert cv2.imread(str(folder / "detections.png")).shape == (384, 3 * 384, 3)


def test_the_demo_replaces_no_file(run, monkeypatch):
    def stop(*_):
        raise yd.YoloDeployError("the scenes are enough for this test.")

    monkeypatch.setattr("yolo_deploy.cli.demo._export", stop)
    monkeypatch.setattr("yolo_deploy.cli.demo.SCORED_SCENES", 1)
    monkeypatch.setattr("yolo_deploy.cli.demo.CALIBRATION_SCENES", 1)
    Path("scenes").mkdir()
    (theirs := Path("scenes/data.yaml")).write_text("the user's own")
    for folder in ("demo-2", "demo-3"):
        assert f"this run writes to {folder}" in run("demo", "-o", ".").err
        assert Path(folder, "scenes/data.yaml").exists()
    assert theirs.read_text() == "the user's own"
