// The result adapters, which turn a model's named outputs into Detections. Each task has one, as in
// yolo_deploy/tasks/.
#pragma once

#include "network.h"
#include "preprocessing.h"

namespace yolo_deploy::detail {

// One image's part of a batch's outputs.
struct ImageOutputs {
    ImageOutputs(const Network& model, const BatchOutputs& outputs, int position,
                 const Image& image)
        : network(model), batch(outputs), index(position), transform(image, model.spec) {}

    // Returns an output, or throws if it has fewer values than the caller will read.
    template <class Value>
    const Value* read(const char* name, std::size_t values) const {
        const OutputView& output = batch.at(name);
        if (values > output.values) throw mismatch(std::string{"a "} + name);
        return output.of_image<Value>(index);
    }

    Error mismatch(const std::string& what) const { return spec_mismatch(network.source, what); }

    const Network& network;
    const BatchOutputs& batch;
    const int index;
    const LetterboxTransform transform;
};

struct DetectResult {
    Detections detections;
    bool truncated;  // Whether the image reached the model's limit on boxes.
};

// Returns an image's boxes in its own pixels, with whatever else the model's task gives them.
DetectResult read_detections(const ImageOutputs& outputs);

// These complete the boxes, which must still be in the order of the outputs' rows.
void add_keypoints(const ImageOutputs& outputs, Detections& found);
void add_rotated_boxes(const ImageOutputs& outputs, Detections& found);
// As in Ultralytics, an empty mask drops its box.
void add_masks(const ImageOutputs& outputs, Detections& found);

}  // namespace yolo_deploy::detail
