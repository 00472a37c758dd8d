import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

import yolo_deploy as yd
from tests.support.datasets import label_with
from yolo_deploy.benchmarking import sweep
from yolo_deploy.benchmarking.choice import Need, pareto_front
from yolo_deploy.benchmarking.plan import BenchmarkPlan, read_plan
from yolo_deploy.benchmarking.report import write_report
from yolo_deploy.benchmarking.rows import Row

pytest.importorskip("hotcoco")
pytest.importorskip("matplotlib")

QUICK = ("--seconds", 0, "--device", "cpu")


@pytest.fixture
def labelled(small, tmp_path):
    return label_with(yd.Detector(small(), confidence=0.09), tmp_path / "set")


@pytest.fixture
def cfg(small):
    return small().with_suffix(".cfg")


def row(fps, ap, **changes):
    names = ("m", "onnxruntime", "1", "cpu", "a cpu", "fp32", False, "64x64", 1)
    return replace(Row(*names, 1, 1, 1, 1, 1, 1, fps, 10, 0.25, 0.45, ap, ap_images=9), **changes)


def test_a_model_scores_100_against_its_own_boxes(run, cfg, labelled, without_gpu):
    result = run("bench", cfg, "--fp16", "--data", labelled["yaml"], "--seconds", 0, "--json")
    every = json.loads(result.out)
    # OpenVINO's FP16 is emulated or not as the CPU allows.
    rows = [row for row in every if row["backend"] != "openvino"]
    assert len(every) == len(rows) + 2
    assert [(row["backend"], row["precision"], row["emulated"]) for row in rows] == [
        ("torch", "fp32", False),
        ("onnxruntime", "fp32", False),
        ("torch", "fp16", True),
        ("onnxruntime", "fp16", True),
    ]
    assert [row["ap"] for row in rows[:2]] == pytest.approx([100, 100])
    assert all(row["ap50"] > 90 and row["latency_p99_ms"] >= row["latency_ms"] > 0 for row in rows)
    assert result.err.count("tensorrt on cuda is left out: ") == 1


def test_lists_of_sizes_and_batches(run, cfg):
    lists = ("--size", 64, "96x32", "--batch=1,3")
    rows = json.loads(run("bench", cfg, *lists, "--backend", "torch", *QUICK, "--json").out)
    assert [(row["size"], row["batch"], row["ap"]) for row in rows] == [
        (size, batch, None) for size in ("64x64", "96x32") for batch in (1, 3)
    ]
    assert rows[1]["fps"] == pytest.approx(3000 / rows[1]["latency_ms"])


def test_a_backend_that_was_asked_for_must_run(run, small, without_gpu):
    result = run(
        "bench", small(), "--backend", "onnxruntime", "--backend", "tensorrt", "--seconds", 0
    )
    assert result.status == 1
    assert "error: tensorrt did not run" in result.err
    assert "onnxruntime on cpu: ONNX Runtime" in result.out


def test_a_plan_gives_a_report_and_keeps_the_artifact_that_meets_the_need(
    run, cfg, labelled, scenes, tmp_path
):
    shutil.copytree(cfg.parent, tmp_path / "set/model")
    (plan := tmp_path / "set/plan.yaml").write_text(
        f"models: [model/small.cfg]\nprecisions: [fp32, int8]\ndata: obj.data\ncalib: {scenes}\n"
    )
    (tmp_path / "small-96x64-fp32.onnx").write_text("the user's own")
    options = ("--max-ap-drop", 100, "--min-fps", 0.1, "--report", "speed.html", *QUICK)
    options += ("--backend", "torch", "--backend", "onnxruntime")
    result = run("bench", "--plan", plan, *options)
    assert "ship small-96x64-fp32-2.onnx: small 96x64 fp32 on onnxruntime" in result.out
    assert yd.Detector("small-96x64-fp32-2.onnx").spec.precision == "fp32"
    assert (tmp_path / "small-96x64-fp32.onnx").read_text() == "the user's own"
    rows = json.loads((tmp_path / "speed.json").read_text())
    assert [row["precision"] for row in rows] == ["fp32", "fp32", "int8"]
    assert set(rows[1]["ap_by_class"].values()) == {100}
    page = (tmp_path / "speed.html").read_text()
    assert "ship row 2" in page
    assert "http" not in page
    assert cv2.imread("speed.png").shape == (784, 1400, 3)
    assert not list(tmp_path.glob(".cache/yolo-deploy/sweeps/*"))


@pytest.mark.parametrize("weights_change", [False, True])
def test_an_interrupted_sweep_carries_on(run, cfg, tmp_path, monkeypatch, weights_change):
    shutil.copytree(cfg.parent, tmp_path / "model")
    measured, measure = [], sweep.measure_row

    def interrupt_the_third(detector, *arguments):
        measured.append(detector.runner.batch)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return measure(detector, *arguments)

    monkeypatch.setattr(sweep, "measure_row", interrupt_the_third)
    command = (
        "bench",
        "model/small.cfg",
        "--batch",
        1,
        2,
        3,
        "--backend",
        "torch",
        *QUICK,
        "--json",
    )
    first = run(*command)
    assert first.status != 0
    assert "will carry on" in first.err
    if weights_change:
        (tmp_path / "model/small.weights").touch()
    rows = json.loads(run(*command).out)
    assert [row["batch"] for row in rows] == [1, 2, 3]
    assert measured == ([1, 2, 3, 1, 2, 3] if weights_change else [1, 2, 3, 3])
    assert (rows[:2] == json.loads(first.out)) != weights_change


def test_the_report_never_replaces_the_dataset(run, cfg, labelled):
    result = run("bench", cfg, "--data", labelled["coco"], "--report", "set/labels.html")
    assert "labels.json is an input" in result.err


def test_the_report_replaces_no_stranger_beside_it(run, cfg, tmp_path):
    (tmp_path / "train.json").write_text("{}")
    assert "would replace train.json" in run("bench", cfg, "--report", "train.html").err


def test_the_report_replaces_only_its_page_and_its_own_unchanged_files(run, small):
    command = ("bench", small(), "--backend", "onnxruntime", *QUICK, "--report", "results.html")
    (page := Path("results.html")).write_text("the user's page")
    (table := Path("results.csv")).write_text("the user's table")
    assert "would replace results.csv" in run(*command).err
    assert (page.read_text(), table.read_text()) == ("the user's page", "the user's table")
    table.unlink()
    assert [run(*command).status for _ in range(2)] == [0, 0]
    table.write_bytes(edited := table.read_bytes() + b"the user's remark")
    assert "would replace results.csv" in run(*command).err
    with pytest.raises(yd.YoloDeployError, match=r"would replace results\.csv"):
        write_report(page, [row(50, 30)], Need(), None)
    assert table.read_bytes() == edited


def test_a_refused_int8_export_costs_no_other_row(run, cfg, scenes):
    int8 = ("--int8", "--calib", scenes, "--max-ap-drop", 1e-9)
    result = run("bench", cfg, *int8, "--backend", "onnxruntime", *QUICK, "--json")
    assert (result.status, [row["precision"] for row in json.loads(result.out)]) == (0, ["fp32"])
    assert "small-96x64-int8 is left out" in result.err


def test_the_front_and_the_choice():
    rows = [row(10, 40), row(35, 30), row(20, 25), row(90, 20), row(36, 30.1, emulated=True)]
    assert pareto_front(rows) == [0, 4, 3]
    choices = [need.best(rows, range(5)) for need in (Need(30), Need(None, 15), Need(5, 22))]
    assert choices == [1, 3, 0]
    assert Need(5).best(rows, [2, 3]) == 2
    with pytest.raises(yd.YoloDeployError, match=r"50 FPS and 25 AP: the fastest gives 90\.0"):
        Need(50, 25).best(rows, range(5))


@pytest.mark.parametrize("ap", [30.0, None])
def test_users_text_stays_text(tmp_path, ap):
    name = "=1+1 <script>$\\x{$ 犬"
    write_report(
        tmp_path / "r.html", [row(50, ap, model=name, ap_by_class={name: 3})], Need(), None
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["model"] == f"'{name}"


def test_the_plan_of_the_paper(tmp_path):
    plan = BenchmarkPlan(**read_plan("yolov4-paper"), weights=tmp_path)
    assert (plan.models, plan.sizes) == (["yolov3", "yolov4"], ["416", "512", "608"])
    assert plan.source_options("yolov3", None).weights == tmp_path / "yolov3.weights"


@pytest.mark.parametrize(
    "text, message",
    [
        ("model: [yolov4]", "Did you mean models"),
        ("models: [yolov4]\nbatches: [one]", "whole numbers"),
        ("models: [yolov4]\nprecisions: [fp8]", "fp8 is not a precision"),
        ("models: [yolov4]\ndata: [a, b]", "one path"),
        ("sizes: 416", "name at least one model"),
    ],
)
def test_a_bad_plan(tmp_path, text, message):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(yd.YoloDeployError, match=message):
        BenchmarkPlan(**read_plan(str(tmp_path / "plan.yaml")))


def test_files_of_one_name_get_rows_that_can_be_told_apart(run, small):
    files = [small(), small("region")]
    result = run("bench", *files, "--backend", "onnxruntime", "--seconds", 0, "--json")
    assert {row["model"] for row in json.loads(result.out)} == {*map(str, files)}
