#include "detect_task.h"

#include <algorithm>
#include <cmath>

#include "preprocessing.h"

namespace yolo_deploy::detail {

void check_detect_outputs(const Network& network) {
    const Spec& spec = network.spec;
    for (const Output& needed : box_outputs(spec.max_detections)) {
        const auto is_needed = [&](const Output& output) {
            return output.name == needed.name && output.type == needed.type &&
                   output.shape == needed.shape && output.per_box == needed.per_box;
        };
        if (std::none_of(spec.outputs.begin(), spec.outputs.end(), is_needed))
            throw spec_mismatch(network.source, "a " + needed.name);
    }
}

DetectResult read_detections(const BatchOutputs& outputs, int index, const Image& image,
                             const Network& network) {
    const Spec& spec = network.spec;
    const OutputView &boxes = outputs.at(kBoxesOutput), &scores = outputs.at(kScoresOutput),
                     &classes = outputs.at(kClassesOutput);
    const int count = *outputs.at(kCountOutput).of_image<int>(index);
    const int limit = spec.max_detections ? spec.max_detections : kMaxDetections;
    const std::size_t rows = std::min({boxes.values / 4, scores.values, classes.values});
    if (count < 0 || count > limit || static_cast<std::size_t>(count) > rows)
        throw spec_mismatch(network.source, "a box count");

    const int* class_ids = classes.of_image<int>(index);
    DetectResult result{{}, count == limit || class_ids[rows - 1] == kMoreCandidates};
    result.detections.reserve(count);
    const LetterboxTransform transform{image, spec};
    for (int row = 0; row < count; ++row) {
        const int class_id = class_ids[row];
        if (class_id < 0 || class_id >= static_cast<int>(spec.labels.size()))
            throw spec_mismatch(network.source, "a class, " + std::to_string(class_id) + ",");
        const float* xyxy = boxes.of_image<float>(index) + 4 * row;
        const Box box = transform.to_source({xyxy[0], xyxy[1], xyxy[2], xyxy[3]});
        const float score = scores.of_image<float>(index)[row];
        if (!std::isfinite(box.left + box.top + box.right + box.bottom + score))
            throw spec_mismatch(network.source, "a box or score");
        result.detections.push_back({box.left, box.top, box.right, box.bottom, score, class_id});
    }
    return result;
}

}  // namespace yolo_deploy::detail
