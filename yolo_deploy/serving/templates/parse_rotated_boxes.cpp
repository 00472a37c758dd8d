// Gives DeepStream rotated boxes. It takes each as an upright rectangle, and the clockwise angle by
// which that turns about its centre.

#include <cmath>

#include "parser.h"

extern "C" bool NvDsInferParseYoloDeploy(const Layers& layers, const NvDsInferNetworkInfo& network,
                                         const NvDsInferParseDetectionParams&,
                                         std::vector<NvDsInferObjectDetectionInfo>& objects) {
    constexpr float kQuarterTurn = 1.57079633f;
    const auto* rotated = find_output(layers, "det_xywhr", FLOAT);
    if (!rotated) return false;
    return for_each_box<NvDsInferObjectDetectionInfo>(layers, network, [&](int row, auto object) {
        const float* xywhr = static_cast<const float*>(rotated->buffer) + 5 * row;
        // nvinfer forces the upright rectangle into the frame, which would displace a long box that
        // lies along an edge. So each box is written in the way that turns it least.
        int quarter_turns = 0;
        object.rotation_angle = std::remquo(xywhr[4], kQuarterTurn, &quarter_turns);
        object.width = xywhr[quarter_turns % 2 ? 3 : 2];
        object.height = xywhr[quarter_turns % 2 ? 2 : 3];
        object.left = xywhr[0] - object.width / 2;
        object.top = xywhr[1] - object.height / 2;
        if (object.width > 0 && object.height > 0) objects.push_back(object);
    });
}

CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(NvDsInferParseYoloDeploy);
