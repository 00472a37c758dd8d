"""A user's own PyTorch module exports with a description of its heads, and gives its boxes."""

import json
import shutil
import subprocess
import sys
from functools import partial

import cv2
import numpy as np
import pytest
import torch
import yaml
from torch import nn
from torch.nn import functional

import yolo_deploy as yd
from examples import textbook_yolov1, textbook_yolov4
from tests.conftest import ROOT
from tests.support import modules, reference
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.modules import ANCHORS, SPEC, Yolo, channels_last, trained
from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.graph.artifact import load_artifact, load_fp32_network, remove_postprocess
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.model import describe
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(96, 64)  # At the network's size, so that boxes need no scaling.


def in_torch(module, spec, image=SCENE):
    source = load_source(module, SourceOptions(spec=spec))
    return rows_of(yd.Detector(ReferenceRunner(source.heads, source.spec, 1))(image))


def expected_boxes(heads, spec):
    rows = reference.detect([head[0].detach().numpy() for head in heads], spec, spec.thresholds)
    rows[:, :4] = rows[:, :4].clip(0, [spec.width, spec.height] * 2)
    assert len(rows) > 5
    return rows


def pixels(spec):
    return torch.from_numpy(preprocess([SCENE], spec))


def operators(path):
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    return [node.op_type for node in model.graph]


def objectness_first(heads):
    return [y[..., [4, 0, 1, 2, 3, 5, 6, 7]] for y in channels_last(heads)]


@pytest.mark.parametrize(
    "arrange, extra",
    [
        (list, {"scoring": "best-class"}),
        (lambda heads: channels_last(heads)[::-1], {}),
        (
            lambda heads: dict(enumerate(objectness_first(heads))),
            {"order": ["objectness", "box", "classes"]},
        ),
    ],
    ids=["planes", "channels last, coarsest first", "objectness first"],
)
def test_layouts(tmp_path, arrange, extra):
    module = trained(Yolo, arrange).train()
    path = yd.export(module, SPEC | extra, output=tmp_path / "m.onnx")
    assert module.training
    detector = yd.Detector(path)
    assert detector.spec.best_class == ("scoring" in extra)
    expected = expected_boxes(trained(Yolo)(pixels(detector.spec)), detector.spec)
    assert_same_boxes(rows_of(detector(SCENE)), expected)
    if "order" not in extra:
        assert set(operators(path)) == {"Conv", "Sigmoid", "Mul", "Slice", "Add", "Concat"}


class Cells(nn.Module):
    """A YOLOv1 whose output is the same tensor for every image."""

    def __init__(self, values_by_cell):
        super().__init__()
        self.values_by_cell = values_by_cell

    def forward(self, x):
        return self.values_by_cell + 0 * x.mean() * torch.ones(
            len(x), *[1] * self.values_by_cell.ndim
        )


@pytest.mark.parametrize(
    "values, extra",
    [
        ([0.5, 0.25, 0.5, 0.4, 0.1, 0.5, 0.25, 0.6, 0.5, 0.9, 0, 0.8, 0], {}),
        (
            [0, 0.8, 0, 0.1, 0.5, 0.25, 0.5, 0.4, 0.9, 0.5, 0.25, 0.36, 0.25],
            {"order": ["classes", "objectness", "box", "objectness", "box"], "box_size": "plain"},
        ),
    ],
)
@pytest.mark.parametrize("shape", ["flat", "cells", "planes"])
def test_yolov1_cells(values, extra, shape):
    values_by_cell = torch.zeros(4, 4, 13)
    values_by_cell[2, 1] = torch.tensor(values)
    values_by_cell = {
        "flat": values_by_cell.flatten(),
        "cells": values_by_cell,
        "planes": values_by_cell.permute(2, 0, 1),
    }[shape]
    spec = {"size": "96x64", "classes": 3, "decode": "yolov1", "heads": {"grid": 4, "boxes": 2}}
    x, y, width, height = 1.5 * 24, 2.25 * 16, 0.36 * 96, 0.25 * 64
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    assert_same_boxes(in_torch(Cells(values_by_cell), spec | extra), [[*box, 0.72, 1]])


def test_yolov1_values_that_could_be_first_or_last():
    spec = {"size": 104, "classes": 3, "decode": "yolov1", "heads": {"grid": 13, "boxes": 2}}
    with pytest.raises(yd.YoloDeployError, match="values first or last"):
        in_torch(Cells(torch.zeros(13, 13, 13)), spec)


@pytest.mark.filterwarnings("ignore")
def test_a_module_fresh_from_training():
    module = trained(Yolo)
    expected = in_torch(module, SPEC)
    nn.utils.weight_norm(module.heads[0])
    module.last = module(torch.rand(1, 3, 64, 96))
    assert_same_boxes(in_torch(module, SPEC), expected)
    with pytest.raises(yd.YoloDeployError, match="TorchScript cannot be exported"):
        in_torch(torch.jit.ScriptModule(), SPEC)


def test_preprocessing_and_anchor_units():
    module, mean, std = trained(Yolo), [104.0, 117.0, 123.0], [57.0, 58.0, 59.0]
    heads = [{"stride": s, "anchors": np.divide(anchors, s)} for s, anchors in ANCHORS.items()]
    changes = {"color": "bgr", "pixel_range": 255, "mean": mean, "std": std, "anchor_unit": "cells"}
    normalized = torch.tensor((SCENE - mean) / std).float().permute(2, 0, 1)[None]
    plain = load_source(module, SourceOptions(spec=SPEC)).spec
    found = in_torch(module, SPEC | changes | {"heads": heads})
    assert_same_boxes(found, expected_boxes(module(normalized), plain))
    assert_same_boxes(in_torch(module, plain), in_torch(module, SPEC))


class MishFunction(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.mul(functional.softplus(x).tanh())


MISHES = [
    functional.mish,
    lambda x: torch.tanh(functional.softplus(x)) * x,
    lambda x: x * torch.tanh(torch.log(1 + torch.exp(x))),
    lambda x: x * torch.log1p(x.exp()).tanh(),
    lambda x: x - 2 * x / ((x.exp() + 1) ** 2 + 1),
    lambda x: x.clone().mul_(functional.softplus(x).tanh_()),
    lambda x: x - 2 * x / ((x.clamp(max=20).exp() + 1) ** 2 + 1),
    MishFunction.apply,
]


class Activations(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in functions)

    def forward(self, x):
        for conv, function in zip(self.convs, self.functions, strict=True):
            x = function(conv(x))
        return x.mean((2, 3))


def test_mish_is_split_however_it_is_written(tmp_path):
    near_miss = [lambda x: x * torch.tanh(1.01 * functional.softplus(x))]
    spec = {"task": "classify", "size": 8, "classes": 3}
    found = operators(yd.export(Activations(MISHES + near_miss), spec, output=tmp_path / "m.onnx"))
    assert found[: 4 * len(MISHES)] == ["Conv", "Softplus", "Tanh", "Mul"] * len(MISHES)


@pytest.mark.parametrize(
    "activation", [nn.Hardswish, partial(nn.ReLU, inplace=True), nn.GELU, nn.PReLU]
)
def test_int8_with_other_activations(tmp_path, scenes, activation):
    module, output = trained(Yolo, activation=activation), tmp_path / "m.onnx"
    yd.export(module, SPEC, precision="int8", calib=scenes, max_ap_drop=100, output=output)
    assert operators(output).count("QuantizeLinear") >= 4
    found, expected = yd.Detector(output)(SCENE).confidence, in_torch(module, SPEC)[:, 4]
    np.testing.assert_allclose(found[:5], expected[:5], atol=0.03)


def test_what_would_overflow_in_fp16_is_refused(tmp_path):
    module = Activations([torch.relu, lambda x: (x + 12).exp() / ((x + 12).exp() + 1), torch.relu])
    spec = {"task": "classify", "size": 8, "classes": 3}
    with pytest.raises(yd.YoloDeployError, match=r"overflows.* diverges is convs\.2 .*in FP32"):
        yd.export(module, spec, precision="fp16", output=tmp_path / "m.onnx")


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.mix, self.head = (
            modules.block(3, 8, 2),
            modules.block(11, 8),
            nn.Conv2d(8, 3, 1),
        )

    def forward(self, x):
        larger = functional.interpolate(self.down(x), size=x.shape[2:])
        return self.head(self.mix(torch.cat([larger, x], 1))).mean((2, 3))


@pytest.mark.parametrize("size", [16, 13])
def test_upsampling_to_another_tensors_size(tmp_path, scenes, tensorrt, size):
    spec, module = {"task": "classify", "size": size, "classes": 3}, trained(Pyramid)
    int8 = {"precision": "int8", "calib": scenes, "max_ap_drop": 100}
    path = yd.export(module, spec, output=tmp_path / "m.onnx", **int8)
    classifier = yd.Classifier(path, batch=2)
    expected = module(pixels(classifier.spec)).softmax(1)[0].detach()
    np.testing.assert_allclose(classifier([SCENE] * 2)[1].probabilities, expected, atol=0.01)
    assert yd.build(path, batch=2, output=tmp_path / "m.engine").stat().st_size


@pytest.mark.parametrize(
    "arrange, message",
    [
        (lambda heads: heads if heads[0].sum() > 0 else heads[::-1], "PyTorch cannot export Yolo"),
        (
            lambda heads: [y - y.mean(0) / 10 for y in heads],
            "disagrees with PyTorch",
        ),
        (lambda heads: [y.sigmoid() for y in heads], "applies a sigmoid itself"),
        (lambda heads: [y * torch.inf for y in heads], "itself gives values that are not finite"),
    ],
)
def test_a_module_that_cannot_be_exported_correctly_leaves_no_file(tmp_path, arrange, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        yd.export(trained(Yolo, arrange), SPEC, precision="fp16", output=tmp_path / "m.onnx")
    assert not list(tmp_path.glob("*.onnx"))


def test_a_batch_that_the_module_takes_as_a_number(tmp_path):
    module = trained(Yolo, lambda heads: [y.reshape(len(y), 16, *y.shape[2:]) for y in heads])
    path = yd.export(module, SPEC, output=tmp_path / "m.onnx")
    for found in yd.Detector(path, batch=3)([SCENE] * 3):
        assert_same_boxes(rows_of(found), in_torch(module, SPEC))


@pytest.fixture
def project(tmp_path):
    """A model's file that imports its neighbour and prints, its description and a checkpoint."""
    shutil.copy(modules.__file__, tmp_path / "my_layers.py")
    (tmp_path / "my model.py").write_text("from my_layers import build\nprint('hello')\n")
    (tmp_path / "my model.yaml").write_text(yaml.safe_dump(SPEC))
    torch.save({"model": trained(Yolo).state_dict(), "epoch": 3}, tmp_path / "last.pt")
    cv2.imwrite(str(tmp_path / "a.png"), SCENE)


def test_the_command_line(run, project, tmp_path):
    model = ["my model.py:build", "--weights", "last.pt"]
    assert run("export", *model).out == "my model-last-96x64-fp32.onnx\n"
    assert str(tmp_path).encode() not in (tmp_path / "my model-last-96x64-fp32.onnx").read_bytes()
    found = rows_of(yd.Detector("my model-last-96x64-fp32.onnx")(SCENE))
    assert_same_boxes(found, in_torch(trained(Yolo), SPEC))
    line = json.loads(run("detect", *model, "a.png", "--backend", "torch", "--json").out)
    assert len(line["detections"]) == len(found)
    verdict = json.loads(
        run("verify", *model, "my model-last-96x64-fp32.onnx", "a.png", "--json").out
    )
    assert (verdict["agree"], verdict["layers_compared"]) == (True, 7)
    rows = json.loads(
        run("bench", *model, "--backend", "torch", "--fp16", "--seconds", 0, "--json").out
    )
    assert [row["precision"] for row in rows] == ["fp32", "fp16"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["my model.py:build"], "has random weights. Give yours with --weights"),
        (["my model.py"], "as in my model.py:build"),
        (["my model.py:biuld"], "defines no biuld. Did you mean build?"),
        (["my_layers.py:build"], "no my_layers.yaml beside"),
        (["my_layers.py:block", "--spec", "my model.yaml"], "block() failed: TypeError"),
        (["my_layers.py:SPEC", "--spec", "my model.yaml"], "must be a function or a class"),
        (["last.pt"], "my_model.py:build --weights last.pt"),
        (["my model.py:build", "--weights", "last.pt", "--family", "yolox"], "does not apply"),
    ],
)
def test_mistakes_on_the_command_line(run, project, arguments, message):
    result = run("export", *arguments)
    assert (result.status, result.out) == (1, "")
    assert message in result.err


@pytest.mark.parametrize(
    "name, make, size",
    [("yolov4", textbook_yolov4.YoloV4, 64), ("yolov1", textbook_yolov1.YoloV1, 448)],
)
def test_the_examples(tmp_path, name, make, size):
    script = ROOT / "examples" / f"export_{name}.py"
    code_after_docstring = script.read_text().split('"""')[2]
    assert len(code_after_docstring.strip().splitlines()) <= 10
    module = trained(make, size=(size, size))
    torch.save(module.state_dict(), tmp_path / "last.pt")
    done = subprocess.run(
        [sys.executable, script, "last.pt"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    detector = yd.Detector(tmp_path / done.stdout.strip(), confidence=0.01)
    assert len(detector(SCENE))
    if name == "yolov4":
        built_in = describe(BUILT_IN[name]())
        assert [h.anchors for h in detector.spec.heads] == [h.anchors for h in built_in.heads]
        assert sum(parameter.numel() for parameter in module.parameters()) == 64_363_101
        network = load_fp32_network(tmp_path / done.stdout.strip())[0]
        found = [node.op_type for node in network.graph]
        assert (found.count("Conv"), found.count("Softplus"), found.count("Transpose")) == (
            110,
            72,
            0,
        )
