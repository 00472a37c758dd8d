"""Real engines, built with no GPU. Running them is in test_gpu_backends.py."""

import subprocess
import sys
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import yolo_deploy as yd
from tests.backends.tensorrt.test_plugin_adapters import contents
from tests.support import postprocess
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.heads import make_spec
from tests.support.models import KINDS, small_cfg, write_model
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.device import first_device
from yolo_deploy.backends.tensorrt import builder, fields, library, plugins
from yolo_deploy.backends.tensorrt.builder import BuildOptions, compile_network
from yolo_deploy.backends.tensorrt.description import EngineDescription, unpack_labels
from yolo_deploy.backends.tensorrt.plugin_library import FILE_NAME, find_plugin_library
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.backends.tensorrt.runner import deserialize
from yolo_deploy.core.spec import BOX_OUTPUTS, Thresholds
from yolo_deploy.graph.artifact import load_artifact, read_onnx
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.darknet.weights import write_weights


@pytest.mark.parametrize(
    "kind, precision",
    [*product([*KINDS, "classifier"], ["fp32", "fp16"]), *product(KINDS, ["int8"])],
)
@pytest.mark.parametrize("use_plugins", [True, False])
def test_an_engine_builds(tensorrt, small, tmp_path, kind, precision, use_plugins):
    file = small(kind, precision)
    plan = yd.build(file, batch=4, plugins=use_plugins, output=tmp_path / "a.engine").read_bytes()
    spec = load_artifact(file)[1].with_fixed_rows()
    has_plugins = use_plugins and kind != "classifier"
    assert EngineDescription(spec, has_plugins).to_name().encode() in plan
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
    labels = tuple(f"класс {i}" for i in range(900))
    spec = replace(spec, labels=labels, thresholds=Thresholds(0.11), max_detections=300)
    images = np.random.default_rng(0).random((3, 3, spec.height, spec.width), np.float32)
    feeds = {"images": images, "confidence": np.float32([0.11])}
    expected = output_rows(open_session(model).run(None, feeds | {"max_det": np.float32([300])}))
    prepare_for_tensorrt(model, spec, use_plugins=False, fixed_thresholds=fixed)
    feeds = {
        "images": images,
        **({} if fixed else postprocess.threshold_columns(spec.thresholds, 3)),
    }
    session = open_session(model)
    assert [tensor.name for tensor in session.get_inputs()] == list(feeds)
    *tables, labels = session.run([*BOX_OUTPUTS, "labels"], feeds)
    assert unpack_labels(labels[2].tobytes()) == spec.labels
    assert len(expected[0])
    for found, rows in zip(output_rows(tables), expected, strict=True):
        assert_same_boxes(found, rows)


@pytest.mark.parametrize("kind", ["yolo", "classifier"])
def test_fp16_from_an_fp32_file_is_the_graph_of_an_fp16_export(tensorrt, small, run, kind):
    built = run("build", small(kind), "--fp16", "--save-onnx", "ours.onnx", "-o", "a.engine")
    assert "fp16, batches up to 1" in built.err and "--fp16" not in built.err
    assert b'"precision":"fp16"' in Path("a.engine").read_bytes()
    run("build", small(kind, "fp16"), "--fp16", "--save-onnx", "exported.onnx", "-o", "b.engine")
    ours, exported = (onnx.load(name).graph for name in ("ours.onnx", "exported.onnx"))
    assert [node.op_type for node in ours.node] == [node.op_type for node in exported.node]
    assert sorted(w.raw_data for w in ours.initializer) == sorted(
        w.raw_data for w in exported.initializer
    )


def test_fp16_is_refused_for_a_network_that_overflows_in_it(tensorrt, run, tmp_path):
    cfg = write_model(tmp_path, small_cfg())
    weights = load_darknet(cfg).weights
    weights[0]["bias"][:] = 6e4
    write_weights(cfg.with_suffix(".weights"), weights)
    result = run("build", yd.export(cfg, output="m.onnx"), "--fp16")
    assert result.status == 1 and "overflows" in result.err and "Keep it in FP32" in result.err
    assert not list(tmp_path.glob("*.engine"))


def test_the_hints_lead_to_an_fp16_engine(tensorrt, small, run):
    assert "build m.onnx --fp16" in run("export", small().with_suffix(".cfg"), "-o", "m.onnx").err
    assert "Add --fp16" in run("build", "m.onnx").err


def test_the_saved_graph_has_the_plugins_and_does_not_pass_for_an_artifact(tensorrt, small, run):
    assert run("build", small(), "--save-onnx", "graph.onnx").status == 0
    assert [n.op_type for n in onnx.load("graph.onnx").graph.node][-2:] == ["YoloDecode", "YoloNms"]
    assert "has no yolo-deploy description" in run("build", "graph.onnx").err
    assert "would be overwritten" in run("build", small(), "--save-onnx", small()).err
    assert "must end in .onnx" in run("build", small(), "--save-onnx", "small.engine").err


def test_int8_is_built_with_fp32_scales_where_fp16_ones_fail(tensorrt, small, run, monkeypatch):
    def scale_types(model):
        return {node.inputs[1].dtype.name for node in model.graph if "Linear" in node.op_type}

    def as_on_an_orin(model, *others):
        if "FLOAT16" in scale_types(model):
            raise builder._BuildError("no kernel for dequantize")
        return compile_network(model, *others)

    monkeypatch.setattr(builder, "compile_network", as_on_an_orin)
    result = run("build", small("yolo", "int8"), "--save-onnx", "graph.onnx")
    assert result.status == 0 and "the other layers run in FP32" in result.err
    assert scale_types(read_onnx(Path("graph.onnx"))) == {"FLOAT"}


@pytest.mark.parametrize("installed", [None, SimpleNamespace(__version__="8.6.2")])
def test_a_jetson_is_sent_to_jetpack_and_not_to_pip(monkeypatch, tmp_path, installed):
    monkeypatch.setitem(sys.modules, "tensorrt", installed)
    monkeypatch.setattr(library, "_JETSON_RELEASE", tmp_path)
    with pytest.raises(yd.YoloDeployError, match=r"JetPack 6\.1 or later") as error:
        library.TensorRt("classic")
    assert "pip" not in str(error.value)


def test_the_description_comes_back_whole():
    description = EngineDescription.fit_to_name_limit(make_spec(), plugins=True)
    assert EngineDescription.from_name(description.to_name(), "a.engine") == description
    with pytest.raises(yd.YoloDeployError, match=r"Make it with `yd\.build\(\)`"):
        EngineDescription.from_name("Unnamed Network 0", "a.engine")


def test_plugins_made_from_their_stored_fields_launch_the_kernels(tensorrt, monkeypatch):
    """With the real bindings' fields. TensorRT calls enqueue only on a GPU, so the test does."""
    trt, creators = tensorrt.api, plugins.register_plugins_with(tensorrt)
    spec, launched, expected = make_spec("gaussian", distance_exponent=0.6), [], []
    decode, nms = kernels.DecodeSettings.of(spec), kernels.NmsSettings.of(spec)

    def launch(launches, kernel, blocks, threads, parameters):
        launches.append((kernel, blocks, threads, contents(parameters)))

    device = SimpleNamespace(launch=lambda _, *arguments: launch(launched, *arguments))
    monkeypatch.setattr(plugins, "current_device", lambda: device)
    for name, settings, types, inputs in (
        (plugins.DECODE, decode, [trt.float16, trt.float32, trt.float32], [10, 20, 30]),
        (plugins.NMS, nms, [trt.int32, trt.float32], [1, 2, 3, 4, 5, 6]),
    ):
        original = creators[name].plugin(settings)
        stored = original.get_fields_to_serialize()
        plugin = creators[name].create_plugin(name, stored, trt.TensorRTPhase.RUNTIME)
        tensors = [SimpleNamespace(type=dtype, dims=[2, 5000]) for dtype in types]
        plugin.attach_to_context(None).enqueue(tensors, [], inputs, [7, 8, 9, 11], 40, 0)
    direct, heads = partial(launch, expected), [(10, True), (20, False)]
    kernels.enqueue_decode(direct, decode, 2, heads, 30, 40, [7, 8, 9, 11])
    kernels.enqueue_nms(direct, nms, 2, 5000, [1, 2, 3, 4, 5, 6], [7, 8, 9, 11])
    assert launched == expected != []


def test_an_engine_that_stores_no_number_of_candidates_has_4096(tensorrt):
    """Engines of the first release have every other field."""
    settings = asdict(kernels.DecodeSettings.of(make_spec()))
    _, made = fields.to_fields(tensorrt.api, kernels.DecodeSettings, settings)
    stored = tensorrt.api.PluginFieldCollection([f for f in made if f.name != "candidates"])
    creator = plugins.register_plugins_with(tensorrt)[plugins.DECODE]
    plugin = creator.create_plugin(plugins.DECODE, stored, tensorrt.api.TensorRTPhase.RUNTIME)
    assert (settings["candidates"], plugin.rows()) == ([16_000], 4096)


def test_fields_are_also_read_by_address_as_old_bindings_need(tensorrt, monkeypatch):
    monkeypatch.setattr(fields, "_repeats_the_first_value", lambda _: True)
    settings = kernels.NmsSettings([64, 32], [300], [0.5])
    stored, _kept = fields.to_fields(tensorrt.api, type(settings), asdict(settings))
    assert fields.from_fields(tensorrt.api, type(settings), stored) == settings


def test_int8_convolutions_state_their_kernel_shapes(third_party):
    model, _ = load_artifact(third_party("yolov8", "int8"))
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
        ({"batch": 2, "opt_batch": 3}, "`opt_batch=`"),
        ({"workspace": 0}, "`workspace=`"),
        ({"trt": "lean"}, "classic or rtx"),
        ({"confidence": 25}, "between 0 and 1"),
        ({"embed_plugins": True, "plugins": False}, "Drop `plugins=False`"),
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
    with pytest.raises(yd.YoloDeployError, match="`trust_engine=True`"):
        deserialize(b"plan \x7fELF getCreators", Path("a.engine"))


def test_rtx_refuses_a_hopper_gpu_on_which_its_engines_do_not_load(monkeypatch):
    rtx = SimpleNamespace(name="TensorRT-RTX", is_rtx=True)
    monkeypatch.setattr(builder, "installed_tensorrts", lambda: [rtx])
    assert builder.choose_library(None, SimpleNamespace(name="RTX 4090", architecture=89)) is rtx
    with pytest.raises(yd.YoloDeployError, match=r"does not support the H200 .* Use classic"):
        builder.choose_library(None, SimpleNamespace(name="H200", architecture=90))
