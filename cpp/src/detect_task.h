// The result adapter of the detect task, which turns a model's named outputs into Detections.
// yolo_deploy/tasks/detect.py does the same in Python.
#pragma once

#include "network.h"

namespace yolo_deploy::detail {

// Throws unless the description lists the outputs that read_detections() reads.
void check_detect_outputs(const Network& network);

struct DetectResult {
    Detections detections;
    bool truncated;  // Whether the image reached the model's limit on boxes.
};

// Returns the boxes of image number `index` of a batch, in the pixels of `image`.
DetectResult read_detections(const BatchOutputs& outputs, int index, const Image& image,
                             const Network& network);

}  // namespace yolo_deploy::detail
