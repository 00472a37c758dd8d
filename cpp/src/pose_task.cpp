// The result adapter of the pose task. yolo_deploy/tasks/pose.py does the same in Python.
#include <cmath>

#include "detect_task.h"

namespace yolo_deploy::detail {

void add_keypoints(const ImageOutputs& outputs, Detections& found) {
    const TaskOptions& options = outputs.network.spec.task_options;
    const int values = options.keypoint_values;
    const float* next =
        outputs.read<float>(kKeypointsOutput, found.size() * options.keypoints * values);
    for (Detection& object : found) {
        object.keypoints.resize(options.keypoints);
        for (Keypoint& keypoint : object.keypoints) {
            const Point point = outputs.transform.to_source(Point{next[0], next[1]});
            keypoint = {point.x, point.y, values == 3 ? next[2] : 1.0f};
            if (!std::isfinite(keypoint.x + keypoint.y + keypoint.confidence))
                throw outputs.mismatch("a keypoint");
            next += values;
        }
    }
}

}  // namespace yolo_deploy::detail
