"""`doctor` says what works on this machine, and how to install the rest."""

import json
import platform
import re
import sys

import pytest

from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.tensorrt import engine_check
from yolo_deploy.backends.tensorrt.library import load_tensorrt
from yolo_deploy.sample import ARTIFACT, CHECKPOINT
from yolo_deploy.sample.scenes import write_dataset
from yolo_deploy.verification.doctor import doctor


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


def test_doctor_returns_its_rows_in_order():
    found = doctor()
    assert [finding.part for finding in found] == [
        "yolo-deploy",
        "onnxruntime on the CPU",
        "openvino on the CPU",
        "torch on the CPU, and export",
        "bench: AP and reports",
        "video files and streams",
        "Ultralytics' other layers",
        "NVIDIA GPU",
        "our CUDA kernels",
        "tensorrt, classic",
        "tensorrt, RTX",
        "onnxruntime on a GPU",
        "torch on a GPU",
    ]
    assert [finding.works for finding in found[:4]] == [True] * 4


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
    monkeypatch.setattr(engine_check, "load_tensorrt", load_tensorrt.__wrapped__)
    status, found = findings(run)
    assert status == 1
    advice = " ".join(detail for works, detail in found.values() if not works)
    for extra in ("cpu", "gpu", "export", "bench", "tensorrt", "rtx"):
        assert f'pip install ".[{extra}]"' in advice
