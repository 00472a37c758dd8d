"""Compile a DeepStream package's parser, and call it as nvinfer does."""

import configparser
import os
import subprocess
from types import SimpleNamespace

import numpy as np

# The fields that the parsers use. DEEPSTREAM_CXXFLAGS="-I ..." puts the SDK's header in its place.
DECLARATIONS = """
#pragma once
#include <vector>
enum NvDsInferDataType { FLOAT, HALF, INT8, INT32 };
struct NvDsInferDims { unsigned numDims, d[8], numElements; };
struct NvDsInferLayerInfo {
    NvDsInferDataType dataType; NvDsInferDims inferDims; const char* layerName; void* buffer;
};
struct NvDsInferNetworkInfo { unsigned width, height, channels; };
struct NvDsInferParseDetectionParams {
    unsigned numClassesConfigured; std::vector<float> perClassPreclusterThreshold;
};
struct NvDsInferObjectDetectionInfo {
    unsigned classId; float left, top, width, height, detectionConfidence, rotation_angle;
};
struct NvDsInferInstanceMaskInfo {
    unsigned classId; float left, top, width, height, detectionConfidence;
    float* mask; unsigned mask_width, mask_height, mask_size;
};
#define CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(function)
#define CHECK_CUSTOM_INSTANCE_MASK_PARSE_FUNC_PROTOTYPE(function)
"""

# It reads words of four bytes: the input's size, each class's threshold, and then the outputs that
# its arguments name. It writes each object as floats.
_CALLER = r"""
#include "parser.cpp"

unsigned read_word() {
    unsigned word;
    return std::fread(&word, 4, 1, stdin) ? word : 0;
}
void write(std::vector<float> values) { std::fwrite(values.data(), 4, values.size(), stdout); }
void write_rest(const NvDsInferObjectDetectionInfo& o) { write({o.rotation_angle, 0, 0}); }
void write_rest(const NvDsInferInstanceMaskInfo& o) {
    write({0, float(o.mask_height), float(o.mask_width)});
    std::fwrite(o.mask, 1, o.mask_size, stdout);
    delete[] o.mask;
}

int main(int count, char** names) {
    const NvDsInferNetworkInfo network{read_word(), read_word(), 3};
    NvDsInferParseDetectionParams settings;
    auto& thresholds = settings.perClassPreclusterThreshold;
    thresholds.resize(settings.numClassesConfigured = read_word());
    if (!std::fread(thresholds.data(), 4, thresholds.size(), stdin)) return 2;
    std::vector<NvDsInferLayerInfo> layers(count - 1);
    std::vector<std::vector<unsigned>> buffers;
    for (auto& layer : layers) {
        auto& dims = layer.inferDims;
        layer.layerName = *++names, layer.dataType = read_word() ? FLOAT : INT32;
        dims.numDims = read_word(), dims.numElements = 1;
        for (unsigned axis = 0; axis < dims.numDims; ++axis)
            dims.numElements *= dims.d[axis] = read_word();
        layer.buffer = buffers.emplace_back(dims.numElements).data();
        if (!std::fread(layer.buffer, 4, dims.numElements, stdin)) return 2;
    }
    std::vector<OBJECT> found;
    if (!PARSE(layers, network, settings, found)) return 1;
    for (const auto& o : found) {
        write({o.left, o.top, o.width, o.height, o.detectionConfidence, float(o.classId)});
        write_rest(o);
    }
}
"""
# For each network-type: the key that names the parser, and what nvinfer expects it to return.
_NETWORK_TYPES = {
    "0": ("parse-bbox-func-name", "NvDsInferObjectDetectionInfo"),
    "3": ("parse-bbox-instance-mask-func-name", "NvDsInferInstanceMaskInfo"),
}


def read_config(package):
    config = configparser.ConfigParser()
    config.read(package / "nvinfer.txt")
    return {**config["property"], **config["class-attrs-all"]}


def compile_parser(package):
    """Return a function that parses one frame's outputs. A sanitizer watches its memory."""
    config = read_config(package)
    (package / "nvdsinfer_custom_impl.h").write_text(DECLARATIONS)
    (package / "caller.cpp").write_text(_CALLER)
    key, object_type = _NETWORK_TYPES[config["network-type"]]
    flags = ["-std=c++17", "-Wall", "-Werror", "-fsanitize=address", f"-DPARSE={config[key]}"]
    flags += [f"-DOBJECT={object_type}", *os.environ.get("DEEPSTREAM_CXXFLAGS", "-I.").split()]
    subprocess.run(["g++", *flags, "caller.cpp"], cwd=package, check=True)
    _, height, width = map(int, config["infer-dims"].split(";"))
    configured = [float(config["pre-cluster-threshold"])] * int(config["num-detected-classes"])

    def parse(outputs, thresholds=configured):
        words = [np.int32([width, height, len(thresholds)]), np.float32(thresholds)]
        for array in outputs.values():
            words += [np.int32([array.dtype == np.float32, array.ndim, *array.shape]), array]
        content = b"".join(array.tobytes() for array in words)
        result = subprocess.run([package / "a.out", *outputs], input=content, capture_output=True)
        assert b"Sanitizer" not in result.stderr, result.stderr.decode()
        values = np.frombuffer(result.stdout, np.float32)
        found = SimpleNamespace(rows=[], angles=[], masks=[])
        while len(values):
            rows, columns = values[7:9].astype(int)
            found.rows.append(values[:6].tolist())  # left, top, width, height, score and class
            found.angles.append(values[6])
            found.masks.append(values[9 : 9 + rows * columns].reshape(rows, columns))
            values = values[9 + rows * columns :]
        found.status, found.err = result.returncode, result.stderr.decode()
        return found

    return parse
