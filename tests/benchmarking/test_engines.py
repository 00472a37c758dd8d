"""Test the rows of a benchmark that come from TensorRT engines."""

import json
import re
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.marks import on_gpu
from yolo_deploy.backends.registry import BACKENDS
from yolo_deploy.benchmarking import variants
from yolo_deploy.benchmarking.benchmark import benchmark

pytestmark = [*on_gpu("tensorrt"), pytest.mark.usefixtures("tensorrt")]


def test_a_resumed_benchmark_builds_nothing_again_and_keeps_both_files(
    cfg, labelled, tmp_path, monkeypatch
):
    def interrupt(so_far):
        raise KeyboardInterrupt

    options = {"backends": "tensorrt", "data": labelled["yaml"], "seconds": 0, "min_ap": 50}
    with pytest.raises(KeyboardInterrupt):
        benchmark(cfg, **options, callback=interrupt)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(variants.ModelVariant, "open")
    result = benchmark(cfg, **options)
    assert [file.suffix for file in result.files] == [".onnx", ".engine"]
    assert yd.Detector(result.files[1]).runner.name == "tensorrt"
    assert "On tensorrt, the network's time includes decode and NMS." in result.table()


def test_an_engine_is_left_out_by_other_backends_and_a_broken_one_by_all(run, small):
    yd.build(small(), output="good.engine")
    Path("broken.engine").write_bytes(b"This is not an engine.")
    result = run("bench", "broken.engine", "good.engine", "--seconds", 0, "--json")
    assert result.status == 0, result.err
    assert [row["backend"] for row in json.loads(result.out)] == ["tensorrt"]
    assert "good.engine runs on tensorrt, not on onnxruntime" in result.err
    assert re.search("tensorrt on cuda is left out: .*broken.engine", result.err)


def test_a_built_engine_that_fails_to_load_costs_no_other_row(run, small, monkeypatch):
    def refuse(*_):
        raise yd.YoloDeployError("this engine is for another GPU.")

    monkeypatch.setattr(type(BACKENDS["tensorrt"]), "open", refuse)
    options = ("--backend", "tensorrt", "--backend", "onnxruntime", "--seconds", 0, "--json")
    result = run("bench", small(), *options)
    assert "tensorrt did not run: this engine is for another GPU" in result.err
    assert "cpu" in {row["device"] for row in json.loads(result.out)}
