"""Real engines, built with no GPU. Running them is in test_gpu_backends.py."""

import subprocess
import sys
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support import reference, tails
from tests.support.boxes import assert_same_boxes, table_rows
from tests.support.heads import make_spec, random_heads
from tests.support.models import KINDS
from yolo_deploy.engine import fields, plugins
from yolo_deploy.engine.builder import BuildOptions, compile_network
from yolo_deploy.engine.description import EngineDescription, unpack_labels
from yolo_deploy.engine.plugin_library import FILE_NAME, find_plugin_library
from yolo_deploy.engine.tail import swap_tail
from yolo_deploy.gpu import kernels
from yolo_deploy.gpu.device import first_device
from yolo_deploy.gpu.parameters import CANDIDATES
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.runtime.sessions import open_session
from yolo_deploy.runtime.tensorrt import deserialize
from yolo_deploy.spec import DETECTION_OUTPUTS, Thresholds


@pytest.mark.parametrize(
    "kind, precision",
    [*product([*KINDS, "classifier"], ["fp32", "fp16"]), *product(KINDS, ["int8"])],
)
@pytest.mark.parametrize("use_plugins", [True, False])
def test_an_engine_builds(tensorrt, small, tmp_path, kind, precision, use_plugins):
    onnx = small(kind, precision)
    plan = yd.build(onnx, batch=4, plugins=use_plugins, output=tmp_path / "a.engine").read_bytes()
    has_plugins = use_plugins and kind != "classifier"
    assert EngineDescription(load_artifact(onnx)[1], has_plugins).to_name().encode() in plan
    assert (b"YoloDecode" in plan) == (b"YoloNms" in plan) == has_plugins


@pytest.mark.parametrize("use_plugins", [True, False])
@pytest.mark.parametrize("fixed", [True, False])
def test_options_and_labels_too_long_for_the_name(tensorrt, small, tmp_path, use_plugins, fixed):
    options = {"batch": 8, "opt_batch": 2, "workspace": 512, "confidence": np.float32(0.4)}
    output = tmp_path / "a.engine"
    yd.build(
        small(classes=900), plugins=use_plugins, fixed_thresholds=fixed, output=output, **options
    )
    assert b'"labels":[]' in output.read_bytes()
    assert b'"thresholds":{"confidence":0.4' in output.read_bytes()


@pytest.mark.parametrize("fixed", [True, False])
def test_the_graph_without_plugins_gives_the_artifacts_boxes_and_labels(small, fixed):
    model, spec = load_artifact(small(classes=900))
    spec = replace(
        spec, labels=tuple(f"класс {i}" for i in range(900)), thresholds=Thresholds(0.11)
    )
    images = np.random.default_rng(0).random((3, 3, spec.height, spec.width), np.float32)
    feeds = {"images": images, "confidence": np.float32([0.11])}
    expected = table_rows(open_session(model).run(None, feeds))
    swap_tail(model, spec, use_plugins=False, fixed_thresholds=fixed)
    feeds = {"images": images, **({} if fixed else tails.threshold_columns(spec.thresholds, 3))}
    session = open_session(model)
    assert [tensor.name for tensor in session.get_inputs()] == list(feeds)
    *tables, labels = session.run([*DETECTION_OUTPUTS, "labels"], feeds)
    assert unpack_labels(labels[2].tobytes()) == spec.labels
    assert len(expected[0])
    for found, rows in zip(table_rows(tables), expected, strict=True):
        assert_same_boxes(found, rows)


def test_the_description_comes_back_whole():
    description = EngineDescription.that_fits(make_spec(), plugins=True)
    assert EngineDescription.from_name(description.to_name(), "a.engine") == description
    with pytest.raises(yd.YoloDeployError, match="Make it with `yolo-deploy build`"):
        EngineDescription.from_name("Unnamed Network 0", "a.engine")


@pytest.mark.parametrize("stream", ["emulated"], indirect=True)
def test_plugins_made_from_their_stored_fields_launch_the_kernels(tensorrt, stream, monkeypatch):
    """TensorRT calls enqueue only on a GPU, so here the test makes that call in its place."""
    trt, creators = tensorrt.api, plugins.register_with(tensorrt)
    spec = make_spec("gaussian", distance_exponent=0.6)
    heads = [random_heads(spec, dtype=np.float16)[0], random_heads(spec)[1]]
    launcher = SimpleNamespace(launch=lambda _, *arguments: stream.launch(*arguments))
    monkeypatch.setattr(plugins, "current_device", lambda: launcher)

    def run(name, settings, types, inputs, rows):
        original = creators[name].plugin(settings)
        stored = original.get_fields_to_serialize()
        plugin = creators[name].create_plugin(name, stored, trt.TensorRTPhase.RUNTIME)
        tensors = [SimpleNamespace(type=dtype, dims=[2], max=[2]) for dtype in types]
        workspace = stream.allocate(plugin.get_workspace_size(tensors, []))
        outputs = [stream.mirror(size) for size in kernels.box_table_bytes(2, rows)]
        addresses = [output.device for output in outputs]
        plugin.attach_to_context(None).enqueue(tensors, [], inputs, addresses, workspace, 0)
        return outputs

    with stream.current():
        columns = tails.threshold_columns(Thresholds(), 2).values()
        confidence, iou, agnostic = (tails.put(stream, column) for column in columns)
        inputs = [*(tails.put(stream, head) for head in heads), confidence]
        types = [trt.float16, trt.float32, trt.float32]
        found = run(plugins.DECODE, kernels.DecodeSettings.of(spec), types, inputs, CANDIDATES)
        inputs = [*(mirror.device for mirror in found), iou, agnostic]
        kept = run(plugins.NMS, kernels.NmsSettings.of(spec), [trt.int32], inputs, 300)
        rows = table_rows(tails.get_tables(stream, kept, 2))[1]
    assert_same_boxes(rows, reference.detect([head[1] for head in heads], spec, Thresholds()))


def test_fields_are_also_read_by_address_as_old_bindings_need(tensorrt, monkeypatch):
    monkeypatch.setattr(fields, "_repeats_the_first_value", lambda _: True)
    settings = kernels.NmsSettings([64, 32], [300], [0.5])
    stored, _kept = fields.to_fields(tensorrt.api, type(settings), asdict(settings))
    assert fields.from_fields(tensorrt.api, type(settings), stored) == settings


def test_int8_convolutions_state_their_kernel_shapes(adopted):
    model, _ = load_artifact(adopted("yolov8", "int8"))
    convs = [node for node in model.graph if node.op_type == "Conv"]
    assert {len(conv.attributes.get_ints("kernel_shape", ())) for conv in convs} == {2}


def test_a_graph_that_does_not_parse_gives_the_cause_once(tensorrt, small):
    model, _ = load_artifact(small("classifier"))
    model.graph[0].op_type = "Unheard"
    with pytest.raises(yd.YoloDeployError, match="could not parse") as error:
        compile_network(model, None, BuildOptions(), first_device(), Path("a.onnx"))
    assert str(error.value).count("Plugin not found") == 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"batch": 0}, "between 1 and 1,024"),
        ({"batch": 2, "opt_batch": 3}, "--opt-batch"),
        ({"workspace": 0}, "--workspace"),
        ({"trt": "lean"}, "classic or rtx"),
        ({"confidence": 25}, "between 0 and 1"),
        ({"embed_plugins": True, "plugins": False}, "Drop --no-plugins"),
    ],
)
def test_bad_options(small, tmp_path, options, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        yd.build(small(), output=tmp_path / "a.engine", **options)


def test_a_file_that_is_not_the_plugin_library_is_refused(tensorrt, small, run, tmp_path):
    (tmp_path / "other.so").write_text("not a library")
    result = run("build", small(), "--embed-plugins", "--plugin-library", "other.so")
    assert result.status == 1 and "could not take YoloDecode and YoloNms from" in result.err
    assert not list(tmp_path.glob("*.engine"))


def test_the_plugin_library_is_not_taken_from_the_working_folder(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    (there := tmp_path / "there").mkdir()
    for folder in (here, there):
        (folder / FILE_NAME).touch()
    monkeypatch.chdir(here)
    monkeypatch.setenv("LD_LIBRARY_PATH", f":.:{there}")
    assert find_plugin_library(None) == there / FILE_NAME
    assert find_plugin_library(FILE_NAME) == here / FILE_NAME


def test_the_input_is_never_overwritten(small):
    with pytest.raises(yd.YoloDeployError, match="would be overwritten"):
        yd.build(small(), output=small())


def test_building_and_detecting_import_no_torch(tensorrt, small, tmp_path):
    script = """
import sys, numpy, yolo_deploy as yd
yd.build(sys.argv[1], output=sys.argv[2])
yd.Detector(sys.argv[1])(numpy.zeros((9, 9, 3), "uint8"))
print("torch" in sys.modules)
"""
    command = [sys.executable, "-c", script, small(), tmp_path / "a.engine"]
    assert subprocess.run(command, check=True, capture_output=True).stdout.strip() == b"False"


def test_an_engine_that_carries_a_library_is_refused_before_tensorrt_sees_it():
    with pytest.raises(yd.YoloDeployError, match="add --trust-engine"):
        deserialize(b"plan \x7fELF getCreators", Path("a.engine"))
