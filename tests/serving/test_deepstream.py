"""The DeepStream package. DeepStream itself needs a GPU, and is not run."""

import configparser
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.packages import with_spec

# The fields that the parser uses. DEEPSTREAM_CXXFLAGS="-I ..." puts the SDK's header in its place.
DECLARATIONS = """
#pragma once
enum NvDsInferDataType { FLOAT, HALF, INT8, INT32 };
struct NvDsInferDims { unsigned numElements; };
struct NvDsInferLayerInfo {
    NvDsInferDataType dataType; NvDsInferDims inferDims; const char* layerName; void* buffer;
};
struct NvDsInferNetworkInfo { unsigned width, height, channels; };
struct NvDsInferParseDetectionParams {};
struct NvDsInferObjectDetectionInfo {
    unsigned classId; float left, top, width, height, detectionConfidence;
};
#define CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(function)
"""

CALLER = r"""
#include "parser.cpp"
#include <cstdlib>

int main(int, char** arguments) {
    int count = std::atoi(arguments[1]), classes[] = {2, 0, 1, 1}, labels[] = {9, 9, 9, 9};
    float scores[] = {0.875, 0.75, 0.5, 0.25};
    float boxes[] = {10, 20, 40, 30, -5, -6, 200, 100, 97, 0, 99, 9, 1, 2, 4, 8};
    std::vector<NvDsInferLayerInfo> layers;
    auto add = [&](const char* name, NvDsInferDataType type, void* buffer, unsigned size) {
        NvDsInferLayerInfo layer{};
        layer.layerName = name, layer.dataType = type, layer.buffer = buffer;
        layer.inferDims.numElements = size;
        if (std::strcmp(name, arguments[2])) layers.push_back(layer);
    };
    add("labels", INT32, labels, 4), add("det_classes", INT32, classes, 4);
    add("det_scores", FLOAT, scores, 4), add("num_dets", INT32, &count, 1);
    add("det_boxes", FLOAT, boxes, 16);
    std::vector<NvDsInferObjectDetectionInfo> found;
    if (!PARSE(layers, {96, 64, 3}, {}, found)) return 1;
    for (const auto& o : found)
        std::printf("%g %g %g %g %g %u\n", o.left, o.top, o.width, o.height,
                    o.detectionConfidence, o.classId);
}
"""


def packaged(run, artifact, *options):
    result = run("package", artifact, "--deepstream", "-o", "out", *options)
    config = configparser.ConfigParser()
    config.read("out/nvinfer.txt")
    return {**config["property"], **config["class-attrs-all"]}, result.err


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
    config, _ = packaged(run, small())
    Path("nvdsinfer_custom_impl.h").write_text(DECLARATIONS)
    Path("caller.cpp").write_text(CALLER)
    headers = os.environ.get("DEEPSTREAM_CXXFLAGS", "-I.").split()
    flags = ["-std=c++17", "-Wall", "-Werror", f"-DPARSE={config['parse-bbox-func-name']}"]
    subprocess.run(["g++", *flags, *headers, "-Iout", "caller.cpp"], check=True)

    def parse(count, leave_out=""):
        result = subprocess.run(["./a.out", str(count), leave_out], capture_output=True, text=True)
        return np.array(result.stdout.split(), float).reshape(-1, 6).tolist(), result

    inside, clipped, last = (
        [10, 20, 30, 10, 0.875, 2],
        [0, 0, 96, 64, 0.75, 0],
        [1, 2, 3, 6, 0.25, 1],
    )
    assert parse(3)[0] == [inside, clipped]  # The third lies outside the input.
    assert parse(999)[0] == [inside, clipped, last]
    assert ["reached the limit" in parse(count)[1].stderr for count in (3, 4)] == [False, True]
    assert parse(0)[0] == [] and parse(0)[1].returncode == 0
    _, failed = parse(3, "det_boxes")
    assert failed.returncode == 1 and "no output det_boxes" in failed.stderr
