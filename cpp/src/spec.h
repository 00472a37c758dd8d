// The description that an exported model carries: its preprocessing, labels, thresholds and
// outputs. It is the part of ModelSpec, in yolo_deploy/core/spec.py, that running a model needs.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

constexpr const char* kInput = "images";
constexpr std::array<const char*, 3> kThresholdInputs{"confidence", "iou", "agnostic"};

// The thresholds, in the order of kThresholdInputs.
using ThresholdValues = std::array<float, 3>;

enum class ResizeMode { stretch, letterbox, rounded_letterbox, corner, crop, antialiased_crop };
enum class Color { rgb, bgr, gray };
enum class DataType { int32, float32 };

// One output of an exported model.
struct Output {
    std::string name;
    DataType type;
    std::vector<int> shape;  // The shape for one image, without the batch.
    bool per_box;            // Whether the first axis has a row for each box.

    // These return the size for one image.
    std::size_t values() const {
        std::size_t product = 1;
        for (const int side : shape) product *= side;
        return product;
    }
    std::size_t bytes() const { return 4 * values(); }  // Every DataType takes four bytes.
};

// The settings that only one task reads. The others' are zero.
struct TaskOptions {
    int coefficients = 0;      // A mask's logits are this many coefficients times the prototypes.
    int prototype_stride = 0;  // The input pixels in a prototype's pixel.
    int keypoints = 0;
    int keypoint_values = 0;  // It is 3 if each keypoint has a score, and otherwise 2.
};

struct Spec {
    std::string name;
    Task task = Task::detect;
    TaskOptions task_options;
    int width = 0, height = 0;
    std::vector<std::string> labels;  // It is empty in an engine whose labels are an output.
    Color color = Color::rgb;
    ResizeMode resize_mode = ResizeMode::stretch;
    float pixel_scale = 0, pad_value = 0;
    int max_detections = 0;  // With zero, the per-box outputs grow to hold every box.
    ThresholdValues thresholds{};
    bool nms = true;
    std::vector<Output> outputs;

    // Returns the number of rows in outputs of fixed shape. Those that grow have at least these.
    int rows() const { return max_detections ? max_detections : 1000; }
    int channels() const { return color == Color::gray ? 1 : 3; }
    std::size_t input_values() const { return std::size_t{1} * channels() * width * height; }

    // Returns how many of kThresholdInputs the model has. Without NMS it has only the first.
    std::size_t threshold_inputs() const {
        return task == Task::classify ? 0 : nms ? kThresholdInputs.size() : 1;
    }

    int prototype_width() const { return width / task_options.prototype_stride; }
    int prototype_height() const { return height / task_options.prototype_stride; }
};

// The names of the outputs that NMS fills.
constexpr const char *kCountOutput = "num_dets", *kBoxesOutput = "det_boxes",
                     *kScoresOutput = "det_scores", *kClassesOutput = "det_classes";

// The names of the outputs that only one task has.
constexpr const char *kCoefficientsOutput = "det_coefficients", *kPrototypesOutput = "prototypes",
                     *kKeypointsOutput = "det_keypoints", *kRotatedOutput = "det_xywhr",
                     *kProbabilitiesOutput = "probabilities";

// Returns the outputs that the result of the spec's task is read from.
std::vector<Output> task_outputs(const Spec& spec);

// These read stored JSON of any format up to 2. `source` names the file in error messages. A spec
// that is returned lists all of its task_outputs(), though an engine's may yet lack its labels.
Spec parse_spec(std::string_view json, const std::string& source);
std::vector<std::string> parse_labels(std::string_view json, const std::string& source);

// Returns the error for a file in which `what` is not as its description says.
inline Error spec_mismatch(const std::string& source, const std::string& what) {
    return Error(source + " has " + what + " that does not match its description: it is damaged, " +
                 "or another tool has changed it. Export it again.");
}

}  // namespace yolo_deploy::detail
