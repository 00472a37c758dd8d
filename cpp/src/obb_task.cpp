// The result adapter of the obb task. yolo_deploy/tasks/obb.py does the same in Python.
#include <algorithm>
#include <cmath>

#include "detect_task.h"

namespace yolo_deploy::detail {

void add_rotated_boxes(const ImageOutputs& outputs, Detections& found) {
    const LetterboxTransform& image = outputs.transform;
    const double x_scale = 1.0 * image.width / image.resized_width;
    const double y_scale = 1.0 * image.height / image.resized_height;
    const auto clip = [](float at, float size) { return std::clamp(at, 0.0f, size); };
    const float* xywhr = outputs.read<float>(kRotatedOutput, 5 * found.size());
    for (Detection& object : found) {
        const OrientedBox box{static_cast<float>((double{xywhr[0]} - image.left) * x_scale),
                             static_cast<float>((double{xywhr[1]} - image.top) * y_scale),
                             static_cast<float>(xywhr[2] * x_scale),
                             static_cast<float>(xywhr[3] * y_scale), xywhr[4]};
        if (!std::isfinite(box.x + box.y + box.width + box.height + box.angle))
            throw outputs.mismatch("a rotated box");
        // The axes can be scaled unequally, so the upright box is taken around the scaled one.
        const auto [a, b, c, d] = box.corners();
        object.left = clip(std::min({a.x, b.x, c.x, d.x}), image.width);
        object.top = clip(std::min({a.y, b.y, c.y, d.y}), image.height);
        object.right = clip(std::max({a.x, b.x, c.x, d.x}), image.width);
        object.bottom = clip(std::max({a.y, b.y, c.y, d.y}), image.height);
        object.oriented = box;
        xywhr += 5;
    }
}

}  // namespace yolo_deploy::detail
