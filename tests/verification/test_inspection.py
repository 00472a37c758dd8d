"""`inspect` describes an exported file or an engine."""

import json

import pytest

from tests.support.models import conv, write_model
from yolo_deploy.verification.inspection import inspect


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


def test_the_function_takes_a_string_and_returns_data(small):
    found = inspect(str(small()))
    assert (found.spec.width, found.inputs[0].shape) == (96, ["batch", 3, 64, 96])
    assert found.parameters > 0 and found.int8 is None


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
