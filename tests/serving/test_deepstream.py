"""The DeepStream package. DeepStream itself needs a GPU, and is not run."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.deepstream import compile_parser, read_config
from tests.support.packages import with_spec


def packaged(run, artifact, *options):
    result = run("package", artifact, "--deepstream", "-o", "out", *options)
    return read_config(Path("out")), result.err


@pytest.mark.parametrize(
    "fit, keeps_shape, centres",
    [
        ("stretch", "0", "0"),
        ("letterbox", "1", "1"),
        ("rounded-letterbox", "1", "1"),
        ("corner", "1", "0"),
    ],
)
def test_each_fit_and_what_deepstream_cannot_do(run, small, fit, keeps_shape, centres):
    config, said = packaged(run, with_spec(small(), "m.onnx", fit=fit))
    assert (config["maintain-aspect-ratio"], config["symmetric-padding"]) == (keeps_shape, centres)
    assert ("pads with black" in said) == (fit != "stretch")
    assert ("moves a box" in said) == (centres == "1")
    assert ("rounds the resized sides" in said) == (fit == "rounded-letterbox")


@pytest.mark.parametrize(
    "color, scale, number, dims",
    [("rgb", 1 / 255, "0", "3;64;96"), ("bgr", 1, "1", "3;64;96"), ("gray", 1, "2", "1;64;96")],
)
def test_colour_scale_and_size(run, small, color, scale, number, dims):
    # Of two equal keys in a cfg, the first wins.
    artifact = small(net="channels=1") if color == "gray" else small()
    config, _ = packaged(run, with_spec(artifact, "m.onnx", color=color, pixel_scale=scale))
    assert (config["model-color-format"], config["infer-dims"]) == (number, dims)
    assert float(config["net-scale-factor"]) == scale


def test_thresholds_are_constants_in_the_engine(run, small):
    config, _ = packaged(run, small(), "--conf", 0.0625, "--iou", 0.8125)
    assert (config["pre-cluster-threshold"], config["cluster-mode"]) == ("0.0625", "4")
    graph = onnx.load("out/tensorrt.onnx").graph
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.t.dims)]
    arrays = map(onnx.numpy_helper.to_array, tensors)
    assert {0.0625, 0.8125} <= {array.item() for array in arrays if array.size == 1}


def test_a_model_without_nms_is_not_clustered_either(run, small):
    config, _ = packaged(run, with_spec(small(), "m.onnx", nms=False))
    assert config["cluster-mode"] == "4" and "IoU" not in Path("out/nvinfer.txt").read_text()


def test_each_label_keeps_its_line(run, small):
    labels = ('a;b\n"c"', "", "猫" * 50, " -ünï 'x' \\ #$(y) ")
    config, said = packaged(run, with_spec(small(classes=4), "m.onnx", labels=labels))
    lines = Path("out", config["labelfile-path"]).read_text("utf-8").split("\n")
    assert lines == ['a,b "c"', "1", "猫" * 42, labels[3], ""]
    assert config["num-detected-classes"] == "4"
    assert f"{labels[0]!r} to {lines[0]!r}" in said and "ünï" not in said


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_parser(run, small):
    packaged(run, small())
    parser = compile_parser(Path("out").absolute())

    def parse(count, leave_out=""):
        boxes = [[10, 20, 40, 30], [-5, -6, 200, 100], [97, 0, 99, 9], [1, 2, 4, 8]]
        outputs = {
            "labels": np.int32([9, 9, 9, 9]),
            "det_classes": np.int32([2, 0, 1, 1]),
            "det_scores": np.float32([0.875, 0.75, 0.5, 0.25]),
            "num_dets": np.int32([count]),
            "det_boxes": np.float32(boxes),
        }
        return parser({name: array for name, array in outputs.items() if name != leave_out})

    inside, clipped, last = (
        [10, 20, 30, 10, 0.875, 2],
        [0, 0, 96, 64, 0.75, 0],
        [1, 2, 3, 6, 0.25, 1],
    )
    assert parse(3).rows == [inside, clipped]  # The third lies outside the input.
    assert parse(3).angles == [0, 0]
    assert parse(999).rows == [inside, clipped, last]
    assert ["reached the limit" in parse(count).err for count in (3, 4)] == [False, True]
    assert parse(0).rows == [] and parse(0).status == 0
    failed = parse(3, "det_boxes")
    assert failed.status == 1 and "no output det_boxes" in failed.err
