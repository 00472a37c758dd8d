"""Each faster way of running gives the plain way's results."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import yolo_deploy as yd
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.graph.metadata import CPU_FORM_KEY, OnnxMetadata
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.sessions import open_serialized, open_session
from yolo_deploy.io.images.synthetic import generated_scene, probe_input

SCENES = [generated_scene(90 + 25 * seed, 130 - 9 * seed, seed) for seed in range(7)]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("kind", ["yolo", "classifier"])
def test_the_stored_form_is_the_tuned_graph_and_holds_no_weights(kind, precision, small):
    model, spec = load_artifact(path := small(kind, precision))
    tune_for_cpu(model)
    feeds = {"images": probe_input(spec, 2)}
    stored = open_serialized(OnnxMetadata(path).cpu_form(), precision == "int8", None)
    for found, expected in zip(
        stored.run(None, feeds), open_session(model).run(None, feeds), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    kernel = max(
        (value.const_value for value in load_artifact(path)[0].graph.initializers.values()),
        key=lambda t: t.size * ("kernel" in t.name),
    )
    assert OnnxMetadata(path).cpu_form().count(kernel.tobytes()) == 1


def python_prints(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, text=True, **options).splitlines()[-1]


def test_a_first_detection_imports_no_graph_library(small, scenes):
    script = """
import sys
from yolo_deploy.cli import app
app(["detect", *sys.argv[1:]], standalone_mode=False)
print({"onnx", "onnx_ir", "onnxscript", "torch", "openvino"} & {*sys.modules})
"""
    assert python_prints(script, small("yolo", "int8"), scenes) == "set()"


@pytest.mark.parametrize("spoil", [lambda text: "", lambda text: text[:-1] + "é"])
def test_a_file_that_has_lost_its_stored_form_is_tuned_again(spoil, small, tmp_path):
    model = onnx.load(original := small("yolo", "int8"))
    (entry,) = (entry for entry in model.metadata_props if entry.key == CPU_FORM_KEY)
    entry.value = spoil(entry.value)
    onnx.save(model, path := tmp_path / "changed.onnx")
    found, expected = (yd.Detector(file, confidence=0.05)(SCENES[0]) for file in (path, original))
    assert len(expected)
    np.testing.assert_allclose(found.confidence, expected.confidence, 0, 1e-6)
