import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import yolo_deploy as yd
from tests.support import reference
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.datasets import write_scenes
from tests.support.marks import long
from tests.support.models import KINDS, conv, small_cfg, write_model
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.compression import error_estimator
from yolo_deploy.compression.equalization import equalize
from yolo_deploy.compression.error_estimator import ErrorEstimator
from yolo_deploy.compression.options import int8_options
from yolo_deploy.compression.report import REPORT_KEY, QuantizationReport
from yolo_deploy.compression.statistics import channel_statistics
from yolo_deploy.core.spec import Thresholds
from yolo_deploy.graph import sessions, topology
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.metadata import OnnxMetadata
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.passes.fp16 import to_fp32
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.darknet.weights import write_weights
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENES = [generated_scene(120, 80, seed) for seed in (50, 51, 52)]


def network(path, prepare=to_fp32):
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    prepare(model)
    return model, spec


def heads(model, spec):
    outputs = open_session(model).run(None, {"images": preprocess(SCENES, spec)})
    return np.concatenate([output.ravel() for output in outputs])


def report_of(path):
    return json.loads(ir.load(path).metadata_props[REPORT_KEY])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [to_fp32, tune_for_cpu], ids=["TensorRT", "CPU"])
def test_both_forms_stay_close_to_fp32(small, kind, form):
    expected, found = heads(*network(small(kind))), heads(*network(small(kind, "int8"), form))
    assert 0 < np.sqrt(np.mean((found - expected) ** 2)) < 0.03


def test_tensorrt_is_given_the_form_that_it_asks_for(small):
    model, spec = load_artifact(small("yolo", "int8"))
    prepare_for_tensorrt(model, spec, use_plugins=False, fixed_thresholds=True)
    onnx.checker.check_model(serialize(model), full_check=True)
    remove_postprocess(model, spec)
    convs = topology.convolutions(model)
    for name, node in convs.items():
        readers = [value.producer() for value in node.inputs[:2]]
        if name.startswith("head"):
            assert readers[1] is None
            assert node.inputs[1].dtype == ir.DataType.FLOAT16
            continue
        assert [reader.op_type for reader in readers] == ["DequantizeLinear"] * 2
        (_, scale, zero), (weights, scales, zeros) = (reader.inputs for reader in readers)
        assert (scale.shape, scales.shape, scale.dtype) == (
            [],
            weights.shape[:1],
            ir.DataType.FLOAT16,
        )
        assert weights.dtype == zero.dtype == ir.DataType.INT8
        assert not topology.array_of(zero).any()
        assert not topology.array_of(zeros).any()
        assert all(user.op_type != "QuantizeLinear" for user in node.outputs[0].consumers())
    (residual,) = (node for node in model.graph if node.op_type == "Add")
    assert "DequantizeLinear" in [value.producer().op_type for value in residual.inputs]


def test_the_file_has_unsigned_levels_and_no_fp16(small):
    onnx.checker.check_model(path := small("yolo", "int8"), full_check=True)
    graph = load_artifact(path)[0].graph
    assert ir.DataType.FLOAT16 not in {value.dtype for value in graph.initializers.values()}
    zeros = [node.inputs[2] for node in graph if node.op_type == "DequantizeLinear"]
    assert {int(zero) for value in zeros for zero in topology.array_of(value).flat} == {128}


def test_the_report_is_measured_on_the_graph_that_is_written(scenes, tmp_path, monkeypatch):
    measured, quantized_model = {}, ErrorEstimator.quantized_model

    def remember(estimator, layers, form):
        model = quantized_model(estimator, layers, form)
        if layers:
            measured[form] = model.clone()
        return model

    monkeypatch.setattr(ErrorEstimator, "quantized_model", remember)
    options = {"precision": "int8", "calib": scenes, "max_ap_drop": 100}
    path = yd.export(write_model(tmp_path, mobile_cfg()), output=tmp_path / "a.onnx", **options)
    for form, prepare in (("TensorRT", to_fp32), ("CPU", tune_for_cpu)):
        written, spec = network(path, prepare)
        np.testing.assert_array_equal(heads(written, spec), heads(measured[form], spec))


def test_the_cpu_form_has_signed_weights_once_it_is_loaded(small, tmp_path):
    """Unsigned ones would give the same results at half the speed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(OnnxMetadata(small("yolo", "int8")).cpu_form(), options)
    graph = ir.load(tmp_path / "loaded.onnx").graph
    kernels = [node.inputs[3] for node in graph if node.op_type == "QLinearConv"]
    assert {topology.array_of(kernel).dtype.name for kernel in kernels} == {"int8"}


def test_the_cpu_form_stays_in_integers_through_every_activation(small):
    operators = [node.op_type for node in network(small("yolo", "int8"), tune_for_cpu)[0].graph]
    assert (operators.count("QLinearConv"), operators.count("QuantizeLinear")) == (5, 1)
    assert operators.count("GatherElements") == 3  # Mish, swish and ReLU6.
    assert not {"Softplus", "Exp"} & set(operators)


def test_unsigned_weights_give_the_same_result(small, monkeypatch):
    model, spec = network(small("yolo", "int8"), tune_for_cpu)
    expected = heads(model, spec)
    monkeypatch.setattr(sessions, "int8_products_saturate", lambda: True)
    np.testing.assert_allclose(heads(model, spec), expected, atol=0.02)


def test_a_processor_without_vnni_gives_the_same_scores(small, tmp_path):
    if not (qemu := shutil.which("qemu-x86_64")):
        pytest.skip("needs qemu-x86_64, to emulate a processor without VNNI")
    script = """
import sys, json, yolo_deploy as yd
from yolo_deploy.io.images.synthetic import generated_scene
from yolo_deploy.graph.sessions import int8_products_saturate
found = yd.Detector(sys.argv[1], confidence=0.01, iou=1)(generated_scene(120, 80))
print(json.dumps([int8_products_saturate(), found.confidence.tolist()]))
"""
    path = small("yolo", "int8")
    command = [qemu, "-cpu", "Haswell", sys.executable, "-c", script, path]
    saturates, scores = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert saturates
    expected = yd.Detector(path, confidence=0.01, iou=1)(generated_scene(120, 80))
    np.testing.assert_allclose(scores[:100], expected.confidence[:100], atol=5e-4)


def mobile_cfg():
    """Depthwise layers, a residual, a grouped route and a concatenation, all with leaky ReLU."""
    text = "[net]\nwidth=64\nheight=64\nchannels=3\n" + conv(8, 3, 2)
    text += conv(16) + conv(16, 3) + "groups=16\n" + conv(8, activation="linear")
    text += "[shortcut]\nfrom=0\n[route]\nlayers=-1\ngroups=2\ngroup_id=1\n" + conv(8, 3)
    text += "[route]\nlayers=-1,1\n[maxpool]\nsize=4\nstride=4\n" + conv(16, 3)
    return text + conv(14, 1, 1, "linear", 0) + "[yolo]\nclasses=2\nnum=2\nanchors=9,9,20,30\n"


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """One channel into the depthwise layer is 30 times the others, and one filter is dead."""
    cfg = write_model(tmp_path_factory.mktemp("uneven"), mobile_cfg())
    weights = load_darknet(cfg).weights
    for name in ("gamma", "bias"):
        weights[1][name][0] *= 30
    weights[2]["kernel"][0] /= 30
    weights[9]["kernel"][:, 8] /= 30
    weights[9]["gamma"][3] = 1e-12
    weights[9]["bias"][3] = 5
    weights[10]["bias"][4::7] += 2.5
    write_weights(cfg.with_suffix(".weights"), weights)
    return yd.export(cfg, output=cfg.with_suffix(".onnx"))


def test_equalization_levels_the_channels_and_changes_no_result(uneven):
    model, spec = network(uneven)
    expected = heads(model, spec)
    depthwise = topology.name_of(list(topology.convolutions(model).values())[2].inputs[0])

    def measure():
        return channel_statistics(model, (preprocess([scene], spec) for scene in SCENES))

    statistics = measure()
    before = statistics[depthwise].peak
    equalize(model, statistics)
    after = measure()[depthwise].peak
    assert before.max() / np.median(before) > 20
    assert after.max() / np.median(after) < 2
    np.testing.assert_allclose(statistics[depthwise].peak, after, rtol=1e-4)
    np.testing.assert_allclose(heads(model, spec), expected, atol=1e-4)


def test_a_tighter_budget_leaves_more_layers_in_float(uneven, scenes, tmp_path):
    def export(name, budget):
        options = {"precision": "int8", "calib": scenes, "max_ap_drop": budget}
        return yd.export(uneven.with_suffix(".cfg"), output=tmp_path / name, **options)

    loose = report_of(path := export("loose.onnx", 100))
    assert loose["left_out"] == ["layers.10"]
    error = heads(*network(path, tune_for_cpu)) - heads(*network(uneven))
    assert np.sqrt(np.mean(error**2)) < 0.03
    budget = max(loose["ap_drop"].values())
    tight = report_of(export("tight.onnx", budget))
    assert 1 < len(tight["left_out"]) < tight["convolutions"]
    assert max(tight["ap_drop"].values()) <= budget / 2
    with pytest.raises(yd.YoloDeployError, match="INT8 is not worth it"):
        export("none.onnx", budget / 1e4)
    assert not (tmp_path / "none.onnx").exists()


def test_the_report_says_when_int8_is_not_worth_it():
    recall = {"CPU": {0.25: 0.9, 0.5: None}}
    text = "\n".join(
        QuantizationReport(9, ["a"], 0.3, 64, 99, 0.5, {"CPU": 0.1}, recall, 1.0).lines()
    )
    assert "8 of 9 convolutions, 30% of the operations" in text
    assert "recall 90.0% at 0.25 and - at 0.5" in text
    assert text.count("not worth it") == 2


def test_images_in_which_the_model_finds_nothing_are_refused(scenes, tmp_path):
    cfg = write_model(tmp_path, mobile_cfg())
    weights = load_darknet(cfg).weights
    weights[10]["bias"][4::7] = -30
    write_weights(cfg.with_suffix(".weights"), weights)
    with pytest.raises(yd.YoloDeployError, match="images that show its classes"):
        yd.export(cfg, precision="int8", calib=scenes, output=tmp_path / "a.onnx")


def test_a_layer_whose_input_is_dead_keeps_its_bias(scenes, tmp_path):
    cfg = write_model(tmp_path, mobile_cfg().replace("activation=linear", "activation=relu", 1))
    weights = load_darknet(cfg).weights
    weights[1]["gamma"][:] = weights[1]["bias"][:] = 0
    write_weights(cfg.with_suffix(".weights"), weights)
    fp32 = yd.export(cfg, output=tmp_path / "a.onnx")
    options = {"precision": "int8", "calib": scenes, "max_ap_drop": 100}
    int8 = yd.export(cfg, output=tmp_path / "b.onnx", **options)
    error = heads(*network(int8, tune_for_cpu)) - heads(*network(fp32))
    assert np.sqrt(np.mean(error**2)) < 0.03


def test_a_large_folder_is_sampled_evenly_and_a_small_one_refused(tmp_path):
    write_scenes(tmp_path, 7)
    with pytest.raises(yd.YoloDeployError, match="has 7 images"):
        int8_options(True, tmp_path, None)
    for index in range(1273):
        (tmp_path / f"z{index:04}.jpg").touch()
    images = int8_options(True, tmp_path, None).images
    assert (len(images), images[1].name, images[-1].name) == (128, "z0003.jpg", "z1263.jpg")


def test_a_classifier_is_measured_by_top_1(small):
    found, expected = (
        yd.Classifier(small("classifier", precision))(SCENES[0]) for precision in ("int8", "fp32")
    )
    assert 0 < np.abs(found.probabilities - expected.probabilities).max() < 0.02
    facts = report_of(small("classifier", "int8"))
    assert facts["recall"]["CPU"]["0.25"] == 1
    assert "estimated top-1 drop 0.0" in "".join(QuantizationReport(**facts).lines())


@pytest.mark.parametrize(
    "name, fp32_ap, share", [long("yolov4-tiny", 24.04, 0.7), ("yolo-fastest-1.1-xl", 18.57, 0.3)]
)
def test_a_trained_model_keeps_its_ap(name, fp32_ap, share, data, tmp_path, tensorrt):
    options = {"precision": "int8", "calib": data / "coco-train", "output": tmp_path / "a.onnx"}
    path = yd.export(data / f"models/{name}.cfg", **options)
    facts, dataset = report_of(path), load_dataset(data / "coco-val/annotations.json")
    assert 1 - len(facts["left_out"]) / facts["convolutions"] >= share
    assert min(recall for form in facts["recall"].values() for recall in form.values()) > 0.9
    assert yd.Detector(path).evaluate(dataset)["ap"] >= fp32_ap - 0.5
    assert yd.Detector(reference_runner(path)).evaluate(dataset)["ap"] >= fp32_ap - 0.5
    assert b"YoloDecode" in yd.build(path, output=tmp_path / "a.engine").read_bytes()


SCENE = generated_scene(120, 80)


def test_an_int8_file_decodes_its_heads_without_rounding(small):
    model, spec = load_artifact(small("yolo", "int8"))
    to_fp32(model)
    feeds = {"images": preprocess([SCENE], spec)}
    (found,) = output_rows(
        open_session(model).run(None, feeds | {"confidence": np.float32([0.09])})
    )
    remove_postprocess(model, spec)
    heads = [head[0] for head in open_session(model).run(None, feeds)]
    assert len(found)
    assert_same_boxes(found, reference.detect(heads, spec, Thresholds(0.09)))


def test_int8_scores_that_sink_in_the_same_order_are_refused_or_reported(
    run, scenes, tmp_path, monkeypatch
):
    """Objectness falls from 1 to 0.5 on every box, which would leave AP exactly as it was."""
    cfg = write_model(tmp_path, small_cfg())
    model = load_darknet(cfg)
    for index in model.architecture.heads:
        model.weights[index - 1]["kernel"][4::8] = 0
        model.weights[index - 1]["bias"][4::8] = 20
    write_weights(cfg.with_suffix(".weights"), model.weights)

    def halve_scores(network, *_):
        for head in topology.last_convolutions(network.graph.outputs):
            bias = topology.array_of(head.inputs[2]).copy()
            bias[4::8] = 0
            topology.set_array(head.inputs[2], bias)

    monkeypatch.setattr(error_estimator, "insert_qdq", halve_scores)
    command = ("export", cfg, "--int8", "--calib", scenes)
    assert "no layer can take it" in run(*command).err
    printed = run(*command, "--max-ap-drop", 100).err
    assert printed.count("at 0.25 and 0.0% at 0.5") == 2, printed
