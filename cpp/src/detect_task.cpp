#include "detect_task.h"

#include <cmath>

namespace yolo_deploy::detail {

DetectResult read_detections(const ImageOutputs& outputs) {
    const Spec& spec = outputs.network.spec;
    const int count = *outputs.read<int>(kCountOutput, 1);
    const int limit = spec.max_detections ? spec.max_detections : kMaxDetections;
    const std::size_t rows = outputs.batch.at(kClassesOutput).values;
    if (count < 0 || count > limit || static_cast<std::size_t>(count) > rows)
        throw outputs.mismatch("a box count");

    const float* xyxy = outputs.read<float>(kBoxesOutput, 4 * count);
    const float* scores = outputs.read<float>(kScoresOutput, count);
    const int* class_ids = outputs.read<int>(kClassesOutput, rows);
    Detections found;
    found.reserve(count);
    for (int row = 0; row < count; ++row, xyxy += 4) {
        const int class_id = class_ids[row];
        if (class_id < 0 || class_id >= static_cast<int>(spec.labels.size()))
            throw outputs.mismatch("a class, " + std::to_string(class_id) + ",");
        const Box box = outputs.transform.to_source(Box{xyxy[0], xyxy[1], xyxy[2], xyxy[3]});
        if (!std::isfinite(box.left + box.top + box.right + box.bottom + scores[row]))
            throw outputs.mismatch("a box or score");
        found.push_back({box.left, box.top, box.right, box.bottom, scores[row], class_id});
    }
    if (spec.task == Task::segment) add_masks(outputs, found);
    if (spec.task == Task::pose) add_keypoints(outputs, found);
    if (spec.task == Task::obb) add_rotated_boxes(outputs, found);
    return {std::move(found), count == limit || class_ids[rows - 1] == kMoreCandidates};
}

}  // namespace yolo_deploy::detail
