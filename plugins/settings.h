// The plugins' names and fields, which engines store. yolo_deploy/backends/cuda/kernels.py has the
// same ones. Nothing here needs CUDA or TensorRT, so a test can compare the two on any machine.
#pragma once

#include <algorithm>
#include <climits>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "parameters.h"

namespace yolo_deploy {

constexpr const char* kPluginVersion = "1";
constexpr const char* kPluginNamespace = "";

// Fields are checked because they come from a file, and the kernels index fixed arrays by them.
template <class Value>
void require_count(const char* field, const std::vector<Value>& values, std::size_t count) {
    if (values.size() != count)
        throw std::invalid_argument(std::string{field} + " has " + std::to_string(values.size()) +
                                    " values and needs " + std::to_string(count));
}

inline void require_range(const char* field, const std::vector<int>& values, std::size_t count,
                          int low, int high = INT_MAX) {
    require_count(field, values, count);
    for (const int value : values)
        if (value < low || value > high)
            throw std::invalid_argument(std::string{field} + " cannot be " + std::to_string(value));
}

struct DecodeSettings {
    static constexpr const char* kName = "YoloDecode";

    std::vector<int> input_size, classes, kinds, grids, anchor_counts;
    std::vector<float> anchors, scales_xy;
    std::vector<int> bins, best_class;
    std::vector<int> candidates{kDefaultCandidates};
    std::vector<int> indices{0};  // With 1, the plugin also outputs each candidate's index.

    template <class Visit>
    void for_each_field(Visit visit) {
        visit("input_size", input_size);
        visit("classes", classes);
        visit("kinds", kinds);
        visit("grids", grids);
        visit("anchor_counts", anchor_counts);
        visit("anchors", anchors);
        visit("scales_xy", scales_xy);
        visit("bins", bins);
        visit("best_class", best_class);
        visit("candidates", candidates);
        visit("indices", indices);
    }

    // Returns the kernels' parameters, without the addresses, the heads' types or the batch size.
    // Throws std::invalid_argument if a field is out of range.
    DecodeParameters parameters() const {
        const std::size_t heads = std::clamp<std::size_t>(kinds.size(), 1, kMaxHeads);
        require_range("input_size", input_size, 2, 1);
        require_range("classes", classes, 1, 1);
        require_range("kinds", kinds, heads, kYolo, kLastHeadKind);
        require_range("grids", grids, 2 * heads, 1);
        require_range("anchor_counts", anchor_counts, heads, 1, kMaxAnchors);
        require_count("scales_xy", scales_xy, heads);
        require_range("bins", bins, heads, 1, 1 << 16);  // Four times it must fit an int.
        require_range("best_class", best_class, 1, 0, 1);
        require_range("candidates", candidates, 1, 1, kKeyCapacity);
        require_range("indices", indices, 1, 0, 1);
        const std::size_t rotated = std::count_if(kinds.begin(), kinds.end(), [](int kind) {
            return kind == kRotated || kind == kRotatedRadians;
        });
        if (rotated && rotated != heads)
            throw std::invalid_argument("kinds mixes rotated and upright boxes");
        std::size_t sides = 0;
        double scores = 0;
        for (std::size_t i = 0; i < heads; ++i) {
            sides += 2 * anchor_counts[i];
            scores += 1.0 * classes[0] * anchor_counts[i] * grids[2 * i] * grids[2 * i + 1];
        }
        require_count("anchors", anchors, sides);
        if (scores > INT_MAX) throw std::invalid_argument("grids and classes give too many scores");

        DecodeParameters p{};
        p.head_count = static_cast<int>(heads);
        p.class_count = classes[0];
        p.input_width = input_size[0];
        p.input_height = input_size[1];
        p.best_class = best_class[0];
        p.box_values = rotated ? 5 : 4;
        p.candidate_rows = candidates[0];
        const float* anchor = anchors.data();
        for (std::size_t i = 0; i < heads; ++i) {
            HeadParameters& head = p.heads[i];
            head.kind = kinds[i];
            head.grid_width = grids[2 * i];
            head.grid_height = grids[2 * i + 1];
            head.anchor_count = anchor_counts[i];
            head.bins = bins[i];
            head.first_prediction = p.prediction_count;
            head.scale_xy = scales_xy[i];
            std::copy_n(anchor, 2 * head.anchor_count, head.anchors);
            anchor += 2 * head.anchor_count;
            p.prediction_count += head.anchor_count * head.grid_width * head.grid_height;
        }
        return p;
    }
};

struct NmsSettings {
    static constexpr const char* kName = "YoloNms";

    std::vector<int> input_size, max_detections;
    std::vector<float> distance_exponent;
    std::vector<int> indices{0};  // With 1, the plugin takes and outputs each box's index.
    std::vector<int> rotated{0};  // With 1, boxes have five values and are compared by ProbIoU.

    template <class Visit>
    void for_each_field(Visit visit) {
        visit("input_size", input_size);
        visit("max_detections", max_detections);
        visit("distance_exponent", distance_exponent);
        visit("indices", indices);
        visit("rotated", rotated);
    }

    // Returns the kernel's parameters, without the addresses or the number of candidate rows.
    // Throws std::invalid_argument if a field is out of range.
    NmsParameters parameters() const {
        require_range("input_size", input_size, 2, 1);
        require_range("max_detections", max_detections, 1, 1, kMaxDetections);
        require_count("distance_exponent", distance_exponent, 1);
        require_range("indices", indices, 1, 0, 1);
        require_range("rotated", rotated, 1, 0, 1);
        NmsParameters p{};
        p.box_values = 4 + rotated[0];
        p.input_width = input_size[0];
        p.input_height = input_size[1];
        p.max_detections = max_detections[0];
        p.distance_exponent = distance_exponent[0];
        return p;
    }
};

inline std::size_t decode_workspace_bytes(std::size_t batch) {
    return batch * (sizeof(unsigned long long) * kKeyCapacity + sizeof(int));
}

}  // namespace yolo_deploy
