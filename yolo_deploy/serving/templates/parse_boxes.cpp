// Gives DeepStream a detector's boxes.

#include "parser.h"

extern "C" bool NvDsInferParseYoloDeploy(const Layers& layers, const NvDsInferNetworkInfo& network,
                                         const NvDsInferParseDetectionParams&,
                                         std::vector<NvDsInferObjectDetectionInfo>& objects) {
    return for_each_box<NvDsInferObjectDetectionInfo>(
        layers, network, [&](int, const auto& object) { objects.push_back(object); });
}

CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(NvDsInferParseYoloDeploy);
