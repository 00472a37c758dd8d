"""Loading an engine in another process, and the messages when it cannot be loaded."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import yolo_deploy as yd
from yolo_deploy.backends.tensorrt import builder
from yolo_deploy.backends.tensorrt.runner import deserialize
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(120, 80)


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.09) as detector:
        yield detector


def test_an_engine_takes_its_thresholds_as_inputs_by_default(
    tensorrt, small, monkeypatch, tmp_path
):
    inputs, configure = [], builder._configure

    def note_inputs(library, trt_builder, network, options):
        inputs.extend(network.get_input(index).name for index in range(network.num_inputs))
        return configure(library, trt_builder, network, options)

    monkeypatch.setattr(builder, "_configure", note_inputs)
    yd.build(small(), output=tmp_path / "a.engine")
    assert inputs == ["images", "confidence", "iou", "agnostic"]


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_an_engine_loads_alone_in_a_process_that_has_not_met_its_plugins(
    tensorrt, small, detector, tmp_path
):
    (folder := tmp_path / "alone").mkdir()
    yd.build(small(), output=folder / "a.engine")
    cv2.imwrite(str(image := tmp_path / "scene.png"), SCENE)
    script = """
import sys, yolo_deploy as yd
print(yd.Detector(sys.argv[1], confidence=0.09)(sys.argv[2]).confidence[:5].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, folder / "a.engine", image])
    expected = detector(SCENE).confidence[:5]
    assert len(expected)
    np.testing.assert_allclose(json.loads(printed.splitlines()[-1]), expected, atol=1e-4)


@pytest.mark.parametrize(
    "spoil, reason",
    [
        (lambda serialized: serialized[:5000], "header.size"),
        (lambda serialized: b"ftrt" + serialized[4:], "incompatible serialization version"),
    ],
    ids=["truncated", "marked as classic TensorRT's"],
)
def test_an_engine_with_a_wrong_header_says_to_rebuild_and_why(
    tensorrt, small, tmp_path, spoil, reason
):
    """TensorRT-RTX checks this much of an engine before it needs a GPU."""
    if not tensorrt.is_rtx:
        pytest.skip("the reasons are in TensorRT-RTX's words")
    serialized = yd.build(small(), output=tmp_path / "a.engine").read_bytes()
    with pytest.raises(yd.YoloDeployError, match=rf"(?s)Run `yd\.build\(\)`.*{reason}"):
        deserialize(spoil(serialized), Path("a.engine"))


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.parametrize(
    "fault",
    ["truncated", "another version", pytest.param("another GPU", marks=pytest.mark.hardware)],
)
def test_an_engine_that_does_not_load_says_to_rebuild(
    tensorrt, small, tmp_path, monkeypatch, fault
):
    def target_another_gpu(library, config, device):
        capability = library.api.ComputeCapability
        config.num_compute_capabilities = 1
        other = capability.SM120 if device.architecture < 100 else capability.SM75
        assert config.set_compute_capability(other, 0)

    if fault == "another GPU":
        if not tensorrt.is_rtx:
            pytest.skip("only TensorRT-RTX builds for a GPU that is not here")
        monkeypatch.setattr(builder, "_target", target_another_gpu)
    serialized = (
        engine := yd.build(small(), check=False, output=tmp_path / "a.engine")
    ).read_bytes()
    if fault == "truncated":
        engine.write_bytes(serialized[:5000])
    elif fault == "another version":
        major, minor, patch = map(int, tensorrt.api.__version__.split(".")[:3])
        version = bytes([major, minor, patch])
        assert version in serialized[:64]
        engine.write_bytes(serialized.replace(version, bytes([major + 1, minor, patch]), 1))
    with pytest.raises(yd.YoloDeployError, match=r"Run `yd\.build\(\)`"):
        yd.Detector(engine)
