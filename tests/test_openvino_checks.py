"""The openvino back end's results are checked: as it starts, by verify and by doctor."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from yolo_deploy import doctor
from yolo_deploy.errors import WrongResultError
from yolo_deploy.media.scenes import generated_scene
from yolo_deploy.runtime import openvino
from yolo_deploy.runtime.heads_cpu import as_written
from yolo_deploy.sample import ARTIFACT
from yolo_deploy.sample.scenes import labelled_scene


@pytest.fixture
def processor(monkeypatch):
    """Stand in for a CPU with bf16. Setting `error` adds that much to every result in bf16, and
    `always` adds it in FP32 too."""
    processor = SimpleNamespace(error=0.0, always=False)

    class Network(openvino._Network):
        def __init__(self, content, spec, takes_bytes, exact, *others):
            super().__init__(content, spec, takes_bytes, True, *others)
            self.floats = "f32" if exact else "bf16"

        def __call__(self, pixels):
            error = processor.error if processor.always or self.floats == "bf16" else 0
            return [head + np.float32(error) for head in super().__call__(pixels)]

    monkeypatch.setattr(openvino, "_Network", Network)
    return processor


def test_bf16_is_kept_where_it_passes_and_is_checked_only_once(processor, monkeypatch):
    processor.error, checks, check = 0.01, [], openvino.require_cpu_results
    monkeypatch.setattr(openvino, "require_cpu_results", lambda *args: checks.append(check(*args)))
    for _ in range(2):
        assert yd.Detector(ARTIFACT, backend="openvino").backend.version.endswith("(bf16)")
    (verdict,) = checks
    assert verdict.startswith("It agrees with the CPU")


def test_a_model_that_bf16_spoils_runs_in_fp32(processor, caplog):
    processor.error, image = -1.0, labelled_scene(7000)[0]
    with caplog.at_level(logging.INFO, "yolo_deploy"):
        detector = yd.Detector(ARTIFACT, backend="openvino")
    assert detector.backend.version.endswith("(f32)")
    assert "will run in FP32" in caplog.text
    expected = yd.Detector(ARTIFACT)(image)
    assert len(expected)
    assert_same_boxes(rows_of(detector(image)), rows_of(expected), score=1e-4)


@pytest.mark.parametrize("saturates", [True, False])
def test_int8_is_right_whether_or_not_integer_sums_saturate(
    small, monkeypatch, processor, saturates
):
    """Where this CPU is wrongly said not to saturate, it is the check that has to notice."""
    monkeypatch.setattr(openvino, "int8_products_saturate", lambda: saturates)
    path, image = small("yolo", "int8"), generated_scene(seed=70)
    found, expected = (
        detector(image, confidence=0.05, iou=1)
        for detector in (yd.Detector(path, backend="openvino"), yd.Detector(as_written(path)))
    )
    assert len(expected)
    assert_same_boxes(rows_of(found), rows_of(expected), pixels=3, score=0.02, edge=0.05)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_verify_compares_a_file_with_itself_on_openvino(run, small, scenes, processor, precision):
    path = small("yolo", precision)
    result = run("verify", path, path, scenes, "--backend", "openvino", "--conf", 0.05, "--json")
    assert result.status == 0, result.out + result.err
    verdict = json.loads(result.out)
    assert verdict["matched"] > 100
    assert verdict["max_score_drift"] > 0  # One back end on both sides would give none.
    assert verdict["layers_compared"] == 7


def test_verify_names_the_layer_that_openvino_gets_wrong(run, small, scenes, processor):
    processor.error, processor.always = 0.5, True
    result = run("verify", small(), small(), scenes, "--backend", "openvino", "--conf", 0.05)
    assert result.status == 1
    assert "small.onnx on openvino DISAGREE" in result.out
    assert "the first layer that diverges is layers.0" in result.out


def test_verify_refuses_a_back_end_that_it_has_no_file_for(run, small, scenes):
    cfg = small().with_suffix(".cfg")
    result = run("verify", cfg, cfg, scenes, "--backend", "openvino")
    assert result.status == 1
    assert "--backend chooses what runs an exported .onnx file" in result.err


def test_doctor_runs_the_sample_on_openvino(processor):
    assert "agrees with the CPU" in doctor._openvino()
    processor.error, processor.always = -1.0, True
    with pytest.raises(WrongResultError, match="disagrees"):
        doctor._openvino()
