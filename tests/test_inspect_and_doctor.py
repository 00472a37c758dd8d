import json
import platform
import re
import sys

import pytest

from tests.support.models import conv, write_model
from yolo_deploy.engine.library import load_tensorrt
from yolo_deploy.gpu import kernels
from yolo_deploy.sample import ARTIFACT, CHECKPOINT
from yolo_deploy.sample.scenes import write_dataset


def test_parameters_and_flops_are_those_counted_by_hand(run, tmp_path):
    text = "[net]\nwidth=32\nheight=16\nchannels=3\n" + conv(8, 3, 2, "mish")
    text += conv(8, 3) + "groups=8\n[upsample]\nstride=2\n[avgpool]\n"
    path = run(
        "export",
        write_model(tmp_path, text + "[connected]\noutput=5\nactivation=linear\n[softmax]\n"),
    ).out.strip()
    found = json.loads(run("inspect", path, "--json").out)
    assert found["parameters"] == 8 * (27 + 1) + 8 * (9 + 1) + 5 * (8 + 1)
    assert found["flops"] == 2 * (16 * 8 * 8 * (27 + 9) + 5 * 8)
    assert [(t["name"], t["shape"]) for t in found["outputs"]] == [("probabilities", ["batch", 5])]


def test_precision_changes_neither_count(run, small):
    reports = [json.loads(run("inspect", small("yolo", p), "--json").out) for p in ("fp32", "int8")]
    assert len({(report["parameters"], report["flops"]) for report in reports}) == 1


def test_inspect_in_words(run, small):
    text = " ".join(run("inspect", small("yolo", "int8")).out.split())
    for fact in (
        "model small, int8, detector",
        "96x64 rgb, 0 to 1, stretch",
        "yolo, 6x4 cells, anchors 23x17 37x48, scale_xy 1.1",
        "inputs images float32 [batch, 3, 64, 96] confidence float32 [1] (optional)",
        "det_boxes float32 [batch, rows, 4]",
        "INT8: 5 of 7 convolutions",
    ):
        assert fact in text


def test_an_engine_cannot_be_inspected_without_a_gpu(run, tmp_path, without_gpu):
    (tmp_path / "m.engine").write_bytes(b"plan")
    assert "Inspect its ONNX file instead" in run("inspect", "m.engine").err


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_inspect_an_engine(run, small, tensorrt):
    engine = run("build", small(), "--batch", 4).out.strip()
    assert "images float32 [1..4, 3, 64, 96]" in run("inspect", engine).out


def findings(run):
    result = run("doctor", "--json")
    return result.status, {f["part"]: (f["works"], f["detail"]) for f in json.loads(result.out)}


def test_doctor_on_a_machine_with_no_gpu(run, without_gpu):
    status, found = findings(run)
    assert status == 0
    assert found["onnxruntime on the CPU"][0]
    assert not any(works for part, (works, _) in found.items() if "GPU" in part)
    first, second, *_ = run("doctor").out.splitlines()
    assert platform.python_version() in first and second.startswith("yes  onnxruntime on the CPU")


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_doctor_runs_the_sample_on_the_gpu_and_says_when_it_is_wrong(run, tensorrt, monkeypatch):
    part = "tensorrt, RTX" if tensorrt.is_rtx else "tensorrt, classic"
    works, detail = findings(run)[1][part]
    assert works and re.search(r"agrees with the CPU in \d\d of", detail)
    monkeypatch.setattr(kernels, "enqueue_resize", lambda *_: None)
    status, found = findings(run)
    assert status == 1 and not found[part][0] and "disagrees" in found[part][1]


def test_the_sample_that_doctor_runs_is_the_export_of_the_checkpoint(run, tmp_path):
    scenes = write_dataset(tmp_path / "scenes", [], range(4)).parent
    assert run("verify", CHECKPOINT, ARTIFACT, f"{scenes}/**/*.jpg").status == 0


def test_doctor_gives_the_command_for_each_missing_package(run, monkeypatch):
    missing = ("onnxruntime", "torch", "hotcoco", "tensorrt", "tensorrt_rtx")
    for module in missing:
        monkeypatch.setitem(sys.modules, module, None)
    # The loaded libraries stay cached, since TensorRT keeps its first logger for good.
    monkeypatch.setattr("yolo_deploy.doctor.load_tensorrt", load_tensorrt.__wrapped__)
    status, found = findings(run)
    assert status == 1
    advice = " ".join(detail for works, detail in found.values() if not works)
    for extra in ("cpu", "gpu", "export", "bench", "tensorrt", "rtx"):
        assert f'pip install ".[{extra}]"' in advice
