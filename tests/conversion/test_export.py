import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch

import yolo_deploy as yd
from tests.support import reference
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.models import KINDS, small_cfg, write_model
from yolo_deploy.core.spec import Thresholds
from yolo_deploy.graph import IR_VERSION, OPSET
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.metadata import SPEC_KEY
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.passes.fp16 import to_fp16
from yolo_deploy.graph.passes.mish import split_mish
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.darknet.shapes import Shape
from yolo_deploy.importers.darknet.torch_layers import MaxPoolModule
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import write_weights
from yolo_deploy.sample import CHECKPOINT


def pixels(spec, batch):
    shape = (batch, spec.channels, spec.height, spec.width)
    return np.random.default_rng(0).random(shape, np.float32)


def source_outputs(artifact, images):
    """From PyTorch, with batch norm not folded."""
    source = load_darknet(artifact.with_suffix(".cfg"))
    network = DarknetNetwork(source.architecture).eval().requires_grad_(False)
    network.load_weights(source.weights)
    return [output.numpy() for output in network(torch.from_numpy(images))]


@pytest.mark.parametrize("kind", KINDS)
def test_stock_onnxruntime_gives_the_boxes_of_the_source(small, kind):
    path = small(kind)
    onnx.checker.check_model(path, full_check=True)
    spec, session = load_artifact(path)[1], onnxruntime.InferenceSession(path)
    assert [output.name for output in session.get_outputs()] == [
        *("num_dets", "det_boxes", "det_scores", "det_classes")
    ]
    images = pixels(spec, batch=3)
    heads = source_outputs(path, images)
    for feeds, thresholds in (
        ({}, Thresholds()),
        ({"confidence": np.float32([0.03])}, Thresholds(0.03)),
    ):
        for index, rows in enumerate(output_rows(session.run(None, {"images": images, **feeds}))):
            expected = reference.detect([head[index] for head in heads], spec, thresholds)
            assert_same_boxes(rows, expected)
    assert len(expected)


@pytest.mark.parametrize("kind", [*KINDS, "classifier"])
def test_fp16_is_typed_and_close_to_the_source(small, kind):
    path = small(kind, "fp16")
    onnx.checker.check_model(path, full_check=True)
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    convolutions = [node for node in model.graph if node.op_type == "Conv"]
    assert {value.dtype for node in convolutions for value in node.inputs} == {ir.DataType.FLOAT16}
    images = pixels(spec, batch=2)
    outputs = open_session(model).run(None, {"images": images})
    for found, expected in zip(outputs, source_outputs(path, images), strict=True):
        assert found.dtype == (np.float32 if kind == "classifier" else np.float16)
        np.testing.assert_allclose(found, expected, atol=0.02)


def test_the_file_holds_plain_operators_and_no_paths(small):
    path = small()
    operators = {node.op_type for node in load_artifact(path)[0].graph}
    assert {"Softplus", "Tanh"} <= operators
    assert not {"Mish", "BatchNormalization"} & operators
    content = path.read_bytes()
    assert str(Path(yd.__file__).parent).encode() not in content
    assert str(path.parent).encode() not in content


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("tuned", [False, True])
def test_mish_stays_finite_and_close(precision, tuned):
    x = np.float32([-1000, -20, -5, -1, 0, 1e-3, 1, 12, 44, 100, 1000])
    source = ir.val("images", ir.DataType.FLOAT, x.shape)
    node = ir.node("Mish", [source], outputs=[ir.val("y", ir.DataType.FLOAT, x.shape)])
    graph = ir.Graph([source], node.outputs, nodes=[node], opset_imports={"": OPSET}, name="mish")
    model = ir.Model(graph, ir_version=IR_VERSION)
    split_mish(model)
    if precision == "fp16":
        to_fp16(model)
    if tuned:
        tune_for_cpu(model)
    assert ("Softplus" in {node.op_type for node in graph}) != tuned
    expected = x * np.tanh(np.logaddexp(0, x.astype(float)))
    (found,) = open_session(model).run(None, {"images": x})
    np.testing.assert_allclose(
        found, expected, atol=2e-6, rtol=1e-6 if precision == "fp32" else 2e-3
    )


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("height, width", [(6, 6), (7, 6), (8, 9)])
def test_maxpool_pads_as_darknet_does(size, stride, height, width):
    x = -np.random.default_rng(0).random((height, width), np.float32)
    padded = np.pad(x, ((size - 1) // 2, size // 2), constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size))[::stride, ::stride]
    found = MaxPoolModule(dn.MaxPool(size, stride), Shape(1, height, width))(
        torch.tensor(x[None, None])
    )
    np.testing.assert_array_equal(found[0, 0], windows.max((2, 3)))


def test_one_channel_at_another_size_under_the_default_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = yd.export(write_model(tmp_path, small_cfg(net="channels=1")), size="64x160")
    assert path == Path("small-64x160-fp32.onnx")
    gray = np.random.default_rng(0).integers(0, 256, (160, 64), np.uint8)
    feeds = {"images": gray[None, None] / np.float32(255), "confidence": np.float32([0.05])}
    (expected,) = output_rows(onnxruntime.InferenceSession(path).run(None, feeds))
    found = yd.Detector(path, confidence=0.05)(gray)
    assert len(found)
    np.testing.assert_allclose(found.confidence, expected[:, 4], atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_two_heads_on_one_layer(tmp_path, precision):
    text = small_cfg() + "[route]\nlayers=-2\n[yolo]\nclasses=3\nnum=2\nanchors=5,6,7,8\n"
    path = yd.export(write_model(tmp_path, text), precision=precision, output=tmp_path / "a.onnx")
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    _, second, third = open_session(model).run(spec.network_outputs, {"images": pixels(spec, 1)})
    np.testing.assert_array_equal(second, third)


def test_weights_too_large_for_fp16_are_refused(tmp_path):
    cfg = write_model(tmp_path, small_cfg())
    weights = load_darknet(cfg).weights
    weights[0]["gamma"][0] = 1e7
    write_weights(cfg.with_suffix(".weights"), weights)
    with pytest.raises(yd.YoloDeployError, match="in FP32"):
        yd.export(cfg, precision="fp16", output=tmp_path / "half.onnx")
    assert not list(tmp_path.glob("*.onnx"))


@pytest.mark.parametrize("suffix", [".cfg", ".weights"])
def test_an_input_is_never_overwritten(small, suffix):
    with pytest.raises(yd.YoloDeployError, match="would be overwritten"):
        yd.export(small().with_suffix(".cfg"), output=small().with_suffix(suffix))


def test_the_spec_comes_back_whole(small):
    assert load_artifact(small())[1] == load_darknet(small().with_suffix(".cfg")).spec


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda fields: fields | {"format": 3}, "Upgrade yolo-deploy"),
        (lambda fields: fields | {"heads": 3}, "is damaged"),
        (lambda fields: None, "no yolo-deploy description"),
    ],
)
def test_a_file_that_is_not_ours_to_read(small, tmp_path, edit, message):
    model = ir.load(small())
    if fields := edit(json.loads(model.metadata_props.pop(SPEC_KEY))):
        model.metadata_props[SPEC_KEY] = json.dumps(fields)
    ir.save(model, tmp_path / "edited.onnx")
    with pytest.raises(yd.YoloDeployError, match=message):
        yd.Detector(tmp_path / "edited.onnx")


def test_a_network_takes_the_shape_of_the_frames(run):
    assert run("export", CHECKPOINT, "--frame", "1920x1080").out == "shapes-192x112-fp32.onnx\n"
    tall = run("export", CHECKPOINT, "--frame", "480x640", "--size", 256)
    assert tall.out == "shapes-192x256-fp32.onnx\n"
    assert "such as 1920x1080" in run("export", CHECKPOINT, "--frame", "0x9").err
