// Reads the outputs that every engine with boxes has. DeepStream's nvinfer element calls parser.cpp
// with one frame's outputs, takes its objects in the network's input pixels, and maps them to the
// frame.

#pragma once

#include <nvdsinfer_custom_impl.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

namespace {

using Layers = std::vector<NvDsInferLayerInfo>;

// Outputs are found by name, because TensorRT chooses their order and an engine may have others.
const NvDsInferLayerInfo* find_output(const Layers& layers, const char* name,
                                      NvDsInferDataType type) {
    for (const auto& layer : layers)
        if (!std::strcmp(layer.layerName, name) && layer.dataType == type && layer.buffer)
            return &layer;
    std::fprintf(stderr, "error: the engine has no output %s. Make it with build.sh.\n", name);
    return nullptr;
}

// Calls visit(row, object) with each box that reaches into the input, clipped to it. Returns false
// if an output is missing.
template <typename Object, typename Visit>
bool for_each_box(const Layers& layers, const NvDsInferNetworkInfo& network, Visit visit) {
    const auto* count = find_output(layers, "num_dets", INT32);
    const auto* boxes = find_output(layers, "det_boxes", FLOAT);
    const auto* scores = find_output(layers, "det_scores", FLOAT);
    const auto* classes = find_output(layers, "det_classes", INT32);
    if (!count || !boxes || !scores || !classes) return false;

    const int capacity = static_cast<int>(scores->inferDims.numElements);
    const int rows = std::min(*static_cast<const std::int32_t*>(count->buffer), capacity);
    // The last row's class is negative when NMS had no room for all of the frame's candidates.
    const int last_class = static_cast<const std::int32_t*>(classes->buffer)[capacity - 1];
    static std::atomic<bool> has_warned{false};
    if ((rows == capacity || last_class < 0) && !has_warned.exchange(true))
        std::fprintf(stderr,
                     "warning: a frame reached the limit with %d boxes, so weaker ones may be "
                     "missing. Raise it with `yolo-deploy export --max-det`.\n",
                     rows);
    const auto width = static_cast<float>(network.width);
    const auto height = static_cast<float>(network.height);
    for (int row = 0; row < rows; ++row) {
        const float* box = static_cast<const float*>(boxes->buffer) + 4 * row;
        Object object{};
        object.classId = static_cast<const std::int32_t*>(classes->buffer)[row];
        object.detectionConfidence = static_cast<const float*>(scores->buffer)[row];
        object.left = std::clamp(box[0], 0.0f, width);
        object.top = std::clamp(box[1], 0.0f, height);
        object.width = std::clamp(box[2], 0.0f, width) - object.left;
        object.height = std::clamp(box[3], 0.0f, height) - object.top;
        if (object.width > 0 && object.height > 0) visit(row, object);
    }
    return true;
}

}  // namespace
