"""The openvino back end's results are checked: as it starts, by verify and by doctor."""

import json
import logging
import os
from types import SimpleNamespace

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.models import KINDS
from tests.support.processes import last_line_printed
from yolo_deploy.backends.common.diagnostics import SampleModel
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.backends.openvino import runner as openvino
from yolo_deploy.backends.registry import BACKENDS
from yolo_deploy.core.errors import WrongResultError
from yolo_deploy.core.spec import task_of
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.images.synthetic import generated_scene
from yolo_deploy.sample import ARTIFACT, CHECKPOINT
from yolo_deploy.sample.scenes import labelled_scene, unseen_seeds, write_dataset


@pytest.fixture
def processor(monkeypatch):
    """Stand in for a CPU with bf16. Setting `error` adds that much to every result in bf16, and
    `always` adds it in FP32 too."""
    processor = SimpleNamespace(error=0.0, always=False)

    class Network(openvino._Network):
        def __init__(self, content, spec, uint8_input, force_fp32, *others):
            super().__init__(content, spec, uint8_input, True, *others)
            self.float_type = "f32" if force_fp32 else "bf16"

        def __call__(self, pixels):
            error = processor.error if processor.always or self.float_type == "bf16" else 0
            return [head + np.float32(error) for head in super().__call__(pixels)]

    monkeypatch.setattr(openvino, "_Network", Network)
    return processor


def test_bf16_is_kept_where_it_passes_and_is_checked_only_once(processor, monkeypatch):
    processor.error, checks, check = 0.01, [], openvino.require_match_with_cpu
    monkeypatch.setattr(
        openvino, "require_match_with_cpu", lambda *args: checks.append(check(*args))
    )
    for _ in range(2):
        assert yd.Detector(ARTIFACT, backend="openvino").runner.version.endswith("(bf16)")
    (verdict,) = checks
    assert verdict.startswith("It agrees with the CPU")


def test_a_model_that_bf16_spoils_runs_in_fp32(processor, caplog):
    processor.error, image = -1.0, labelled_scene(7000)[0]
    with caplog.at_level(logging.INFO, "yolo_deploy"):
        detector = yd.Detector(ARTIFACT, backend="openvino")
    assert detector.runner.version.endswith("(f32)")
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
        for detector in (yd.Detector(path, backend="openvino"), yd.Detector(reference_runner(path)))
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


def test_each_probe_is_compiled_once(small, monkeypatch):
    with yd.Detector(small(), backend="openvino") as detector:
        probes, compiled = detector.runner.probes(None), []
        compile_network = openvino._Network.__init__
        monkeypatch.setattr(
            openvino._Network, "__init__", lambda *args: compiled.append(compile_network(*args))
        )
        dark, bright = (np.full((1, 3, 64, 96), value, np.float32) for value in (0, 1))
        heads = [probes.heads(pixels)[0] for pixels in (dark, bright)]
        layers = [probes.layers(pixels)["layers.0"] for pixels in (dark, bright)]
    assert len(compiled) == 2
    assert not np.array_equal(*heads) and not np.array_equal(*layers)


def test_verify_refuses_a_back_end_that_it_has_no_file_for(run, small, scenes):
    cfg = small().with_suffix(".cfg")
    result = run("verify", cfg, cfg, scenes, "--backend", "openvino")
    assert result.status == 1
    assert "--backend chooses what runs an exported .onnx file" in result.err


def test_doctor_runs_the_sample_on_openvino(processor):
    sample = SampleModel(CHECKPOINT, ARTIFACT, [labelled_scene(seed)[0] for seed in range(2)])
    check = BACKENDS["openvino"].checks("cpu", sample)["openvino on the CPU"]
    assert "agrees with the CPU" in check()
    processor.error, processor.always = -1.0, True
    with pytest.raises(WrongResultError, match="disagrees"):
        check()


SCENES = [generated_scene(90 + 25 * seed, 130 - 9 * seed, seed) for seed in range(7)]


@pytest.mark.parametrize("model", [*KINDS, "letterbox", "yolov8", "yolox", "yolov5"])
def test_openvino_gives_the_boxes_of_onnxruntime(model, small, third_party):
    if model == "letterbox":
        path = small(net="letter_box=1")
    else:
        path = small(model) if model in KINDS else third_party(model, "fp32")
    found, expected = (
        yd.Detector(path, backend=backend, confidence=0.05, iou=1)(SCENES[1])[:100]
        for backend in ("openvino", "onnxruntime")
    )
    assert_same_boxes(rows_of(found), rows_of(expected), edge=expected.confidence[-1])


def test_openvino_classifies(small):
    found, expected = (
        yd.Classifier(small("classifier"), backend=backend, batch=2)(SCENES[:3])
        for backend in ("openvino", "onnxruntime")
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, 0, 1e-5)


def test_openvino_keeps_a_trained_models_ap_in_16_and_8_bits(tmp_path):
    seeds = unseen_seeds(3, 216)
    dataset = load_dataset(data := write_dataset(tmp_path, seeds[:16], seeds[16:]))
    fp16 = yd.export(CHECKPOINT, precision="fp16", output=tmp_path / "a.onnx")
    int8 = yd.export(CHECKPOINT, precision="int8", calib=data, output=tmp_path / "b.onnx")

    def ap(detector):
        task = task_of(detector.spec)
        return task.evaluate(detector.predict, 1, detector.spec, dataset, lambda _: None)["ap"]

    expected = ap(yd.Detector(fp16))
    for path in (fp16, int8):
        assert ap(yd.Detector(path, backend="openvino")) > expected - 0.5


def test_openvino_refuses_a_gpu(small):
    with pytest.raises(yd.YoloDeployError, match="openvino runs on the CPU"):
        yd.Detector(small(), backend="openvino", device="cuda")


def test_openvino_never_loads_its_telemetry(small, tmp_path):
    script = """
import sys, yolo_deploy as yd
yd.Detector(sys.argv[1], backend="openvino")
print([name for name in sys.modules if "telemetry" in name.lower() or ".ovc" in name])
"""
    assert last_line_printed(script, small(), env=os.environ | {"HOME": str(tmp_path)}) == "[]"
    assert not (tmp_path / "intel").exists()
