// Decodes one prediction of a raw head into a box and class scores, for every kind of head.
#pragma once

#include <half.cuh>

#include "angles.cuh"
#include "parameters.h"

namespace yolo_deploy {

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

constexpr float kLargestFloat = 3.402823466e38f;

__device__ inline bool is_finite(float x) { return fabsf(x) <= kLargestFloat; }

// Returns the head that makes the prediction with this index.
__device__ inline const HeadParameters& head_of(const HeadParameters* heads, int count, int index) {
    int head = count - 1;
    while (index < heads[head].first_prediction) --head;
    return heads[head];
}

__device__ inline float load_value(const HeadParameters& head, long long index) {
    return head.is_half ? half_to_float(static_cast<const unsigned short*>(head.values)[index])
                        : static_cast<const float*>(head.values)[index];
}

// The factors that turn a prediction's raw class values into scores.
struct ClassScale {
    float weight;  // The objectness, with any other factor that all the classes share.
    float peak;  // A softmax subtracts this largest logit, so that it cannot overflow.
};

// The values that a head predicts for one anchor in one cell, read from device memory on demand.
class Prediction {
public:
    __device__ Prediction(const DecodeParameters& p, int image, int index)
        : p_(p), head_(head_of(p.heads, p.head_count, index)) {
        const int cells = head_.grid_width * head_.grid_height;
        const int anchors = head_.anchor_count;
        anchor_ = (index - head_.first_prediction) / cells;
        cell_ = (index - head_.first_prediction) % cells;
        if (head_.kind == kDetection) {
            // YOLOv1 stores classes [cell, class], objectness [cell, box] and boxes [cell, box, 4].
            const long long start = 1LL * image * cells * (p.class_count + 5 * anchors);
            const int box = cell_ * anchors + anchor_;
            classes_ = start + cell_ * p.class_count;
            objectness_ = start + cells * p.class_count + box;
            box_ = start + cells * (p.class_count + anchors) + 4 * box;
            step_ = 1;
        } else {
            const int first_class = !has_objectness()         ? 4 * head_.bins + is_rotated()
                                    : head_.kind == kGaussian ? 9
                                                              : 5;
            const int channels = first_class + p.class_count;
            box_ = (1LL * image * anchors + anchor_) * channels * cells + cell_;
            classes_ = box_ + first_class * cells;
            objectness_ = classes_ - cells;
            step_ = cells;
        }
    }

    __device__ float objectness() const {
        return has_objectness() ? probability(load(objectness_)) : 1.0f;
    }

    // Returns whether any of the classes first, first + step, ... can score above `confidence`.
    // YOLOv1's class values can exceed 1, so its objectness does not bound its scores.
    __device__ bool may_pass(float confidence, int first, int step) const {
        if (!has_objectness()) return sigmoid(largest_raw_class(first, step)) > confidence;
        return head_.kind == kDetection || objectness() > confidence;
    }

    // Returns the box's left (0), top (1), right (2) or bottom (3), in input pixels. A rotated
    // box instead has the five values of a RotatedBox.
    __device__ float box_value(int number) const {
        const int axis = number % 2, columns = head_.grid_width;
        const int cell = axis ? cell_ / columns : cell_ % columns;
        const float stride =
            axis ? 1.0f * p_.input_height / head_.grid_height : 1.0f * p_.input_width / columns;
        const float centre = (cell + offset(axis)) * stride;
        const float anchor_size = head_.anchors[2 * anchor_ + axis];
        if (is_rotated()) {
            const RotatedBox box = rotated_box();
            if (number == 4) return box.angle;
            return number < 2 ? centre + (axis ? box.y : box.x) * anchor_size
                              : (axis ? box.height : box.width) * anchor_size;
        }
        if (head_.kind == kQueries)
            return (coordinate(axis) + coordinate(2 + axis) * (number < 2 ? -0.5f : 0.5f)) *
                   anchor_size;
        const float extent = head_.kind == kDistances
                                 ? distance(number) * anchor_size
                                 : size_in_anchors(coordinate(2 + axis)) * anchor_size * 0.5f;
        return number < 2 ? centre - extent : centre + extent;
    }

    __device__ ClassScale class_scale() const {
        ClassScale scale = {objectness(), 0.0f};
        if (head_.kind == kGaussian) {
            float uncertainty = 0.0f;
            for (int i = 0; i < 4; ++i) uncertainty += sigmoid(load(box_ + (2 * i + 1) * step_));
            scale.weight *= 1.0f - uncertainty * 0.25f;
        } else if (head_.kind == kRegion) {
            scale.peak = largest_raw_class(0, 1);
            float sum = 0.0f;
            for (int c = 0; c < p_.class_count; ++c) sum += expf(raw_class(c) - scale.peak);
            scale.weight /= sum;
        }
        return scale;
    }

    __device__ float score(int class_id, ClassScale scale) const {
        const float raw = raw_class(class_id);
        return scale.weight * (head_.kind == kRegion ? expf(raw - scale.peak) : probability(raw));
    }

private:
    __device__ bool has_objectness() const {
        return head_.kind != kDistances && head_.kind != kQueries && !is_rotated();
    }

    __device__ bool is_rotated() const {
        return head_.kind == kRotated || head_.kind == kRotatedRadians;
    }

    __device__ float load(long long index) const { return load_value(head_, index); }

    __device__ float raw_class(int class_id) const { return load(classes_ + class_id * step_); }

    __device__ float largest_raw_class(int first, int step) const {
        float largest = -kLargestFloat;
        for (int c = first; c < p_.class_count; c += step) largest = fmaxf(largest, raw_class(c));
        return largest;
    }

    // Returns the distance from the cell's centre to one side of the box, which is the mean of a
    // softmax over the side's bins (DFL).
    __device__ float distance(int side) const {
        const int first = side * head_.bins;
        float peak = coordinate(first);
        if (head_.bins == 1) return peak;
        for (int i = 1; i < head_.bins; ++i) peak = fmaxf(peak, coordinate(first + i));
        float total = 0.0f, weighted = 0.0f;
        for (int i = 0; i < head_.bins; ++i) {
            const float share = expf(coordinate(first + i) - peak);
            total += share;
            weighted += i * share;
        }
        return weighted / total;
    }

    // Returns a rotated box in anchors, from its cell's centre. Its distances are measured along
    // its own sides. They are read in a loop, since each inlined softmax is slow to compile.
    __device__ RotatedBox rotated_box() const {
        float along = 0.0f, across = 0.0f, width = 0.0f, height = 0.0f;
#pragma unroll 1
        for (int side = 0; side < 4; ++side) {
            const float length = distance(side), shift = length * (side < 2 ? -0.5f : 0.5f);
            if (side % 2)
                across += shift, height += length;
            else
                along += shift, width += length;
        }
        const float raw = coordinate(4 * head_.bins);
        const float angle = head_.kind == kRotated ? (sigmoid(raw) - 0.25f) * kPi : raw;
        const Direction turn = direction_of(angle);
        return {along * turn.cos - across * turn.sin, along * turn.sin + across * turn.cos, width,
                height, angle};
    }

    // Returns the offset from the cell's corner to the box's centre, in cells.
    __device__ float offset(int axis) const {
        if (!has_objectness()) return 0.5f;
        const float raw = coordinate(axis);
        return (head_.kind == kYolox ? raw : probability(raw)) * head_.scale_xy -
               (head_.scale_xy - 1.0f) * 0.5f;
    }

    // A Gaussian head follows each coordinate with its uncertainty.
    __device__ float coordinate(int i) const {
        return load(box_ + (head_.kind == kGaussian ? 2 * i : i) * step_);
    }

    __device__ float probability(float raw) const {
        return head_.kind == kNewCoords || head_.kind == kDetection ? raw : sigmoid(raw);
    }

    __device__ float size_in_anchors(float raw) const {
        if (head_.kind == kYolov5) raw = sigmoid(raw);
        if (head_.kind == kNewCoords || head_.kind == kYolov5) return raw * raw * 4.0f;
        return head_.kind == kDetection ? raw * raw : expf(raw);
    }

    const DecodeParameters& p_;
    const HeadParameters& head_;
    int anchor_, cell_, step_;
    long long box_, objectness_, classes_;  // These are offsets into the head's values.
};

}  // namespace yolo_deploy
