"""Test `benchmark`, and the `bench` command that prints it."""

import json
import shutil
from collections import Counter
from pathlib import Path

import cv2
import pytest

import yolo_deploy as yd
from yolo_deploy.backends.base import Backend
from yolo_deploy.backends.registry import BACKENDS
from yolo_deploy.benchmarking import sweep, variants
from yolo_deploy.benchmarking.benchmark import benchmark

pytest.importorskip("hotcoco")
pytest.importorskip("matplotlib")

QUICK = ("--seconds", 0, "--device", "cpu")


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


def test_a_plan_gives_a_report_and_keeps_the_artifact_that_meets_the_requirement(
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

    def interrupt_the_third(predictor, *arguments):
        measured.append(predictor.runner.batch)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return measure(predictor, *arguments)

    monkeypatch.setattr(sweep, "measure_row", interrupt_the_third)
    command = ("bench", "model/small.cfg", "--batch=1,2,3", "--backend", "torch", *QUICK, "--json")
    first = run(*command)
    assert first.status != 0
    assert "will carry on" in first.err
    if weights_change:
        (tmp_path / "model/small.weights").touch()
    rows = json.loads(run(*command).out)
    assert [row["batch"] for row in rows] == [1, 2, 3]
    assert measured == ([1, 2, 3, 1, 2, 3] if weights_change else [1, 2, 3, 3])
    assert (rows[:2] == json.loads(first.out)) != weights_change


def test_a_refused_int8_export_costs_no_other_row(run, cfg, scenes):
    int8 = ("--int8", "--calib", scenes, "--max-ap-drop", 1e-9)
    result = run("bench", cfg, *int8, "--backend", "onnxruntime", *QUICK, "--json")
    assert (result.status, [row["precision"] for row in json.loads(result.out)]) == (0, ["fp32"])
    assert "small-96x64-int8 is left out" in result.err


def test_files_of_one_name_get_rows_that_can_be_told_apart(run, small):
    files = [small(), small("region")]
    result = run("bench", *files, "--backend", "onnxruntime", "--seconds", 0, "--json")
    assert {row["model"] for row in json.loads(result.out)} == {*map(str, files)}


def test_the_function_returns_the_rows_the_choice_and_the_report(cfg, labelled, tmp_path):
    result = benchmark(
        cfg,
        data=str(labelled["yaml"]),
        sizes=[64, (96, 64)],
        backends="onnxruntime",
        device="cpu",
        seconds=0,
        min_ap=99,
        report=str(tmp_path / "speed.html"),
    )
    assert [(row.size, row.task) for row in result.rows] == [
        ("64x64", "detect"),
        ("96x64", "detect"),
    ]
    assert result.chosen is result.rows[1] and result.chosen.ap == pytest.approx(100)
    assert result.files == [tmp_path / "small-96x64-fp32.onnx"]
    assert yd.Detector(result.files[-1], backend=result.chosen.backend).spec.width == 96
    assert result.report == tmp_path / "speed.html"
    assert json.loads((tmp_path / "speed.json").read_text()) == json.loads(result.to_json())
    lines = repr(result).splitlines()
    assert lines[0].split()[:3] == ["model", "size", "backend"] and "100.00" in lines[2]
    assert lines[-2].startswith("For at least 99 AP, ship ") and "speed.html" in lines[-1]


def test_a_requirement_that_no_row_meets_still_gives_the_rows_and_the_report(run, small, labelled):
    options = ("--data", labelled["yaml"], "--backend", "onnxruntime", "--report", "r.html")
    result = run("bench", small(), *options, "--min-fps", 1e9, *QUICK)
    assert result.status == 1 and "onnxruntime on cpu" in result.out
    assert "The report is r.html" in result.err and "Try other sizes, or --int8" in result.err
    assert "No artifact reaches 1e+09 FPS" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"models": object()}, "must be a path or a name"),
        ({"min_fps": 30}, "need `data=`"),
        ({"seconds": float("nan")}, "`seconds=` must be"),
        ({"precisions": "fp8"}, "fp8 is not a precision"),
        ({"precisions": "fp16"}, "is finished"),
        ({"sizes": 64}, "is finished"),
    ],
)
def test_arguments_that_cannot_be_obeyed(small, arguments, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        benchmark(**{"models": small(), **arguments})


@pytest.fixture
def calls(monkeypatch):
    """Counts how often a benchmark loads a source, exports it and parses an exported file."""
    counts = Counter()

    def count(module, name):
        def counted(*arguments, real=getattr(module, name)):  # noqa: B008
            counts[name] += 1
            return real(*arguments)

        monkeypatch.setattr(module, name, counted)

    for name in ("load_source", "load_artifact", "OnnxMetadata"):
        count(sweep, name)
    count(variants, "export_model")
    return counts


def test_a_model_is_read_once(cfg, small, calls, monkeypatch):
    options = {"backends": ["torch", "onnxruntime"], "device": "cpu", "seconds": 0}
    assert len(benchmark([cfg, small("region")], **options).rows) == 3
    assert calls == {"load_source": 1, "export_model": 1, "OnnxMetadata": 1}
    monkeypatch.setattr(sweep, "MAX_LOADED_MODEL_BYTES", 0)
    assert len(benchmark(cfg, **options).rows) == 2
    assert calls["load_source"] == 3


def test_a_registered_backend_gets_rows_and_compiles_once_across_a_resume(
    cfg, small, calls, monkeypatch
):
    compiled, onnxruntime = [], BACKENDS["onnxruntime"]

    class Toy(Backend):
        name, precisions = "toy", ("fp32",)

        def compile(self, onnx, folder, options):
            compiled.append(options.batch)
            return Path(shutil.copy(onnx, folder / f"batch{options.batch}.toy"))

        def open(self, model, options):
            runner = onnxruntime.open(model, options)
            runner.name = self.name
            return runner

    def interrupt(so_far):
        raise KeyboardInterrupt

    monkeypatch.setitem(BACKENDS._items, "toy", Toy())
    options = {"backends": "toy", "batches": [1, 2], "fp16": True, "seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        benchmark(cfg, **options, callback=interrupt)
    rows = benchmark(cfg, **options).rows
    assert [(row.backend, row.precision, row.batch) for row in rows] == [
        ("toy", "fp32", 1),
        ("toy", "fp32", 2),
    ]
    assert (compiled, calls["export_model"]) == ([1, 2], 1)
    assert "toy" in {row.backend for row in benchmark(small(), device="cpu", seconds=0).rows}
