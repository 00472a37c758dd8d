// The part of yolo_deploy/core/spec.py's ModelSpec that a caller of a finished detector needs.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "parameters.h"

namespace yolo_deploy::detail {

constexpr const char* kInput = "images";
constexpr int kDefaultRows = 1000;
constexpr std::array<const char*, 3> kThresholdInputs{"confidence", "iou", "agnostic"};
constexpr std::array<const char*, 4> kOutputs{"num_dets", "det_boxes", "det_scores", "det_classes"};

// In the order of kThresholdInputs.
using ThresholdValues = std::array<float, 3>;

enum class Fit { stretch, letterbox, rounded_letterbox, corner };
enum class Color { rgb, bgr, gray };

struct Spec {
    std::string name;
    int width = 0, height = 0;
    std::vector<std::string> labels;  // Empty in an engine whose labels are an output.
    Color color = Color::rgb;
    Fit fit = Fit::stretch;
    float pixel_scale = 0, pad_value = 0;
    int max_detections = 0;  // Zero where the outputs grow to hold every box.
    ThresholdValues thresholds{};

    int channels() const { return color == Color::gray ? 1 : 3; }
    std::size_t input_values() const { return std::size_t{1} * channels() * width * height; }

    int most_boxes() const { return max_detections ? max_detections : kMaxDetections; }

    // Of each of kOutputs, for an image with this many boxes.
    std::array<std::size_t, 4> output_values(int boxes = 0) const {
        const std::size_t rows = max_detections ? max_detections : std::max(boxes, kDefaultRows);
        return {1, 4 * rows, rows, rows};
    }
};

// `source` names the file in errors.
Spec parse_spec(std::string_view json, const std::string& source);
std::vector<std::string> parse_labels(std::string_view json, const std::string& source);

}  // namespace yolo_deploy::detail
