// The TensorRT plugins YoloDecode and YoloNms, which pass their tensors to launch.h.
#include "plugins.h"

#include <atomic>
#include <cstdio>

#include "adapter.h"
#include "launch.h"

namespace yolo_deploy {
namespace {

std::atomic<trt::ILoggerFinder*> logger_finder{nullptr};

int32_t status_of(const char* plugin, cudaError_t error) {
    if (error != cudaSuccess) report_plugin_error(plugin, cudaGetErrorString(error));
    return error;
}

Candidates candidates_at(void* const* parts, int count) {
    return {static_cast<int*>(parts[0]), static_cast<Box*>(parts[1]),
            static_cast<float*>(parts[2]), static_cast<int*>(parts[3]),
            count > 4 ? static_cast<int*>(parts[4]) : nullptr};
}

// Its inputs are the heads, then the confidence.
class Decode final : public Adapter<Decode, DecodeSettings> {
public:
    using Adapter::Adapter;

    int rows() const { return parameters_.candidate_rows; }
    int inputs() const { return parameters_.head_count + 1; }

    bool accepts(int input, trt::DataType type) const {
        return type == trt::DataType::kFLOAT ||
               (type == trt::DataType::kHALF && input < parameters_.head_count);
    }

    size_t getWorkspaceSize(const trt::DynamicPluginTensorDesc* in, int32_t,
                            const trt::DynamicPluginTensorDesc*, int32_t) const noexcept override {
        return decode_workspace_bytes(in[0].max.d[0]);
    }

    int32_t enqueue(const trt::PluginTensorDesc* tensors, const trt::PluginTensorDesc*,
                    const void* const* in, void* const* out, void* workspace,
                    cudaStream_t stream) noexcept override {
        DecodeParameters p = parameters_;
        for (int i = 0; i < p.head_count; ++i) {
            p.heads[i].values = in[i];
            p.heads[i].is_half = tensors[i].type == trt::DataType::kHALF;
        }
        p.batch = static_cast<int>(tensors[0].dims.d[0]);
        p.confidence = static_cast<const float*>(in[p.head_count]);
        p.out = candidates_at(out, getNbOutputs());
        return status_of(Settings::kName, enqueue_decode(p, workspace, stream));
    }
};

// Its inputs are YoloDecode's outputs, then the IoU thresholds and the agnostic flags.
class Nms final : public Adapter<Nms, NmsSettings> {
public:
    using Adapter::Adapter;

    int rows() const { return parameters_.max_detections; }
    int inputs() const { return getNbOutputs() + 2; }

    bool accepts(int input, trt::DataType type) const {
        return type == (input < getNbOutputs() ? kOutputTypes[input] : trt::DataType::kFLOAT);
    }

    // Rotated boxes need a flag for each candidate.
    size_t getWorkspaceSize(const trt::DynamicPluginTensorDesc* in, int32_t,
                            const trt::DynamicPluginTensorDesc*, int32_t) const noexcept override {
        return parameters_.box_values == 4 ? 0 : in[1].max.d[0] * in[1].max.d[1];
    }

    int32_t enqueue(const trt::PluginTensorDesc* tensors, const trt::PluginTensorDesc*,
                    const void* const* in, void* const* out, void* workspace,
                    cudaStream_t stream) noexcept override {
        NmsParameters p = parameters_;
        p.survives = static_cast<unsigned char*>(workspace);
        p.candidates = candidates_at(const_cast<void* const*>(in), getNbOutputs());
        p.candidate_rows = static_cast<int>(tensors[1].dims.d[1]);
        p.iou = static_cast<const float*>(in[getNbOutputs()]);
        p.agnostic = static_cast<const float*>(in[getNbOutputs() + 1]);
        const Candidates kept = candidates_at(out, getNbOutputs());
        p.counts = kept.counts;
        p.boxes = kept.boxes;
        p.scores = kept.scores;
        p.classes = kept.classes;
        p.indices = kept.indices;
        const int batch = static_cast<int>(tensors[0].dims.d[0]);
        return status_of(Settings::kName, enqueue_nms(p, batch, stream));
    }
};

}  // namespace

const std::array<trt::IPluginCreatorInterface*, 2>& plugin_creators() {
    // They are never destroyed, because a registry may still use them while the process exits.
    static const std::array<trt::IPluginCreatorInterface*, 2> creators{new Creator<Decode>,
                                                                       new Creator<Nms>};
    return creators;
}

void set_plugin_logger(trt::ILoggerFinder* finder) noexcept { logger_finder = finder; }

void report_plugin_error(const char* plugin, const char* cause) noexcept {
    char message[512];
    std::snprintf(message, sizeof message, "%s failed: %s.", plugin, cause);
    trt::ILoggerFinder* finder = logger_finder;
    if (trt::ILogger* logger = finder ? finder->findLogger() : nullptr)
        logger->log(trt::ILogger::Severity::kERROR, message);
    else
        std::fprintf(stderr, "%s\n", message);
}

}  // namespace yolo_deploy
