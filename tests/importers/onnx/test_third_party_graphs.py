"""Models whose input, branches or scores differ from those of their family's plain export."""

import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import yolo_deploy as yd
from tests.support.families import Anchored, AnchorFree, Wrapped, Yolox, save_onnx, write_onnx
from tests.support.heads import make_spec
from tests.support.modules import SPEC, Yolo, block, trained
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(120, 80)
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def decoded_by(module, color="rgb", white=1, fit="rounded-letterbox"):
    """Return the module's own decoded boxes for the scene, given the pixels that it expects."""
    scale = white / 255
    spec = make_spec(size=(96, 64), fit=fit, color=color, pixel_scale=scale, pad_value=114 * scale)
    with torch.no_grad():
        return module(torch.from_numpy(preprocess([SCENE], spec)))[0].numpy()


def assert_best_scores(path, scores, tolerance=1e-4, **options):
    path = yd.export(path, output=path.with_name("ours.onnx"), **options)
    found = yd.Detector(path, confidence=0.01, iou=1)(SCENE).confidence[:20]
    np.testing.assert_allclose(found, np.sort(scores)[::-1][:20], atol=tolerance)


@pytest.mark.parametrize("precision, tolerance", [("fp32", 1e-4), ("fp16", 0.005), ("int8", 0.03)])
def test_a_one_class_yolov7_is_scored_by_objectness(tmp_path, scenes, precision, tolerance):
    module = write_onnx(path := tmp_path / "m.onnx", Anchored, classes=1, metadata=False)
    options = {"calib": scenes, "max_ap_drop": 100} if precision == "int8" else {}
    objectness = decoded_by(module)[:, 4]
    assert_best_scores(path, objectness, tolerance, family="yolov7", precision=precision, **options)


@pytest.mark.parametrize("decode", ["yolov5", "yolov7"])
def test_a_one_class_module_is_scored_by_its_familys_rule(decode):
    module, spec = trained(Yolo, classes=1), SPEC | {"names": ["a"], "decode": decode}
    source = load_source(module, SourceOptions(spec=spec))
    pixels = preprocess([SCENE], source.spec)
    with torch.no_grad():
        raw = [head.reshape(2, 6, -1).sigmoid() for head in module(torch.from_numpy(pixels))]
    expected = [(x[:, 4] * (x[:, 5] if decode == "yolov5" else 1)).ravel() for x in raw]
    scores = decode_every_box(source.heads(pixels), source.spec)[1].ravel()
    np.testing.assert_allclose(scores, torch.cat(expected), atol=1e-4)


def test_the_decode_check_covers_the_final_scores(tmp_path):
    def objectness_alone(decoded):
        return decoded[..., :4], decoded[..., 4]

    path = tmp_path / "m.onnx"
    write_onnx(path, Anchored, classes=1, metadata=False, wrap=(None, objectness_alone))
    assert len(load_source(path, SourceOptions(family="yolov7")).spec.labels) == 1
    with pytest.raises(yd.YoloDeployError, match=r"final scores .* give `family='yolov7'`"):
        load_source(path, SourceOptions(family="yolov5"))
    write_onnx(path, AnchorFree, wrap=(None, lambda y: torch.cat([y[:, :4], y[:, 4:] ** 2], 1)))
    with pytest.raises(yd.YoloDeployError, match="without the steps that follow its decode"):
        load_source(path)


@pytest.mark.parametrize(
    "scaling, pixels",
    [
        (lambda x: x / 255, {"white": 255}),
        (lambda x: x.half().float() * (1 / 255), {"white": 255}),
        (lambda x: (x - 255 * MEAN) / (255 * STD), {"white": 255}),
        (lambda x: (x - MEAN) / STD, {}),
        (lambda x: x[:, [2, 1, 0]] / 255, {"white": 255, "color": "bgr"}),
    ],
    ids=["div", "cast and mul", "mean of 255", "mean of 1", "bgr"],
)
def test_a_graph_that_scales_its_input_gets_the_pixels_that_it_expects(tmp_path, scaling, pixels):
    module = write_onnx(path := tmp_path / "m.onnx", AnchorFree, wrap=(scaling,))
    assert_best_scores(path, decoded_by(Wrapped(module, scaling), **pixels)[4:].max(0))


def test_a_scaling_that_fits_no_usual_range_is_refused(tmp_path):
    write_onnx(tmp_path / "m.onnx", AnchorFree, wrap=(lambda x: x / 4,))
    with pytest.raises(yd.YoloDeployError, match="divides its input by 4 before its first"):
        load_source(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "scaling, keys, white, message",
    [
        (lambda x: x / 255, {}, 255, "divides its input by 255"),
        (lambda x: x * 255, {"pixel_range": 255}, 1, "multiplies its input by 255"),
        (lambda x: (x - MEAN) / STD, {"mean": [0.5] * 3}, 1, "after subtracting 0.456"),
    ],
)
def test_a_module_is_not_scaled_twice(scaling, keys, white, message):
    module = Wrapped(trained(Yolo), scaling)
    with pytest.raises(yd.YoloDeployError, match=f"{message} .* Set pixel_range: {white} "):
        load_source(module, SourceOptions(spec=SPEC | keys))
    source = load_source(module, SourceOptions(spec=SPEC | {"pixel_range": white}))
    assert source.spec.pixel_scale == white / 255


def focus(x):
    return torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)


@pytest.mark.parametrize("is_legacy", [True, False])
def test_each_generation_of_yolox_gets_its_own_pixels(tmp_path, is_legacy):
    def normalize(x):
        return (x / 255 - MEAN) / STD if is_legacy else x

    def make():
        module = Yolox()
        module.trunk.stem[0] = Wrapped(block(12, 8), focus)
        return module

    # The module's batch norm is fitted to pixels of the range that its generation trained on.
    size, path = (64, 96), tmp_path / "m.onnx"
    module = trained(lambda: Wrapped(make(), normalize), size=size, scale=255)
    save_onnx(path, module.module, metadata=False)
    decoded = decoded_by(module, "rgb" if is_legacy else "bgr", 255, "corner")
    assert_best_scores(path, decoded[:, 4] * decoded[:, 5:].max(1), family="yolox")


def test_a_file_that_onnx_runtime_converted_to_fp16(tmp_path):
    module = write_onnx(path := tmp_path / "m.onnx", AnchorFree)
    # The converter keeps some operators in FP32, such as an NMS, between Cast nodes.
    model = convert_float_to_float16(onnx.load(path), keep_io_types=True, op_block_list=["Softmax"])
    onnx.save(model, path)
    assert_best_scores(path, decoded_by(module)[4:].max(0), 0.005)


class TwoBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.auxiliary, self.main = AnchorFree(), AnchorFree()

    def forward(self, x):
        return self.auxiliary(x), self.main(x)


def test_yolov9_keeps_its_main_branch(tmp_path):
    module = write_onnx(path := tmp_path / "m.onnx", TwoBranches)
    assert_best_scores(path, decoded_by(module.main)[4:].max(0))
    assert load_source(path).spec.thresholds.iou == 0.45


def test_the_exporters_limit_of_300_boxes_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.families.WIDTH", 128)
    write_onnx(path := tmp_path / "m.onnx", AnchorFree, keep=300)
    assert load_source(path).spec.max_detections == make_spec().max_detections


def test_a_multispectral_model_is_refused_as_such(run, tmp_path, monkeypatch):
    saved = type("DetectionModel", (nn.Sequential,), {"__module__": "ultralytics.nn.tasks"})
    for name in ("ultralytics", "ultralytics.nn", "ultralytics.nn.tasks"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(DetectionModel=saved))
    torch.save({"model": saved(nn.Conv2d(10, 8, 3))}, tmp_path / "m.pt")
    write_onnx(tmp_path / "m.onnx", AnchorFree)
    model = onnx.load(tmp_path / "m.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 10
    onnx.save(model, tmp_path / "m.onnx")
    for file in ("m.pt", "m.onnx"):
        assert "takes images of 10 channels" in run("export", file).err
