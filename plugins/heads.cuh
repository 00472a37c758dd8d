// One box's values in a raw head, and what each kind of head means by them.
#pragma once

#include <half.cuh>

#include "parameters.h"

namespace yolo_deploy {

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

__device__ inline bool is_finite(float x) { return fabsf(x) <= 3.402823466e38f; }

// What turns a raw class value into a score.
struct ClassScale {
    float weight;
    float peak;  // The largest logit, for a softmax.
};

class Slot {
public:
    __device__ Slot(const DecodeParameters& p, int image, int slot)
        : p_(p), head_(p.heads[head_index(p, slot)]) {
        const int cells = head_.grid_width * head_.grid_height;
        const int anchors = head_.anchor_count;
        anchor_ = (slot - head_.first_slot) / cells;
        cell_ = (slot - head_.first_slot) % cells;
        if (head_.kind == kDetection) {
            // Three blocks: classes [cell, class], confidences [cell, box], boxes [cell, box, 4].
            const long long start = 1LL * image * cells * (p.class_count + 5 * anchors);
            const int box = cell_ * anchors + anchor_;
            classes_ = start + cell_ * p.class_count;
            objectness_ = start + cells * p.class_count + box;
            box_ = start + cells * (p.class_count + anchors) + 4 * box;
            step_ = 1;
        } else {
            const int coordinates = head_.kind == kGaussian ? 8 : 4;
            const int planes = coordinates + 1 + p.class_count;
            box_ = (1LL * image * anchors + anchor_) * planes * cells + cell_;
            objectness_ = box_ + coordinates * cells;
            classes_ = objectness_ + cells;
            step_ = cells;
        }
    }

    __device__ float objectness() const { return probability(load(objectness_)); }

    // YOLOv1's class values can exceed 1, so its objectness does not bound its scores.
    __device__ bool may_pass(float confidence) const {
        return head_.kind == kDetection || objectness() > confidence;
    }

    __device__ Box box() const {
        const float shift = (head_.scale_xy - 1.0f) * 0.5f;
        const float dx = probability(coordinate(0)) * head_.scale_xy - shift;
        const float dy = probability(coordinate(1)) * head_.scale_xy - shift;
        const float x = (cell_ % head_.grid_width + dx) * (1.0f * p_.input_width / head_.grid_width);
        const float y = (cell_ / head_.grid_width + dy) * (1.0f * p_.input_height / head_.grid_height);
        const float half_width = growth(coordinate(2)) * head_.anchors[2 * anchor_] * 0.5f;
        const float half_height = growth(coordinate(3)) * head_.anchors[2 * anchor_ + 1] * 0.5f;
        return {x - half_width, y - half_height, x + half_width, y + half_height};
    }

    __device__ ClassScale class_scale() const {
        ClassScale scale = {objectness(), 0.0f};
        if (head_.kind == kGaussian) {
            float uncertainty = 0.0f;
            for (int i = 0; i < 4; ++i) uncertainty += sigmoid(load(box_ + (2 * i + 1) * step_));
            scale.weight *= 1.0f - uncertainty * 0.25f;
        } else if (head_.kind == kRegion) {
            scale.peak = raw_class(0);
            for (int c = 1; c < p_.class_count; ++c) scale.peak = fmaxf(scale.peak, raw_class(c));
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
    __device__ static int head_index(const DecodeParameters& p, int slot) {
        int index = p.head_count - 1;
        while (slot < p.heads[index].first_slot) --index;
        return index;
    }

    __device__ float load(long long index) const {
        return head_.is_half
                   ? half_to_float(static_cast<const unsigned short*>(head_.values)[index])
                   : static_cast<const float*>(head_.values)[index];
    }

    __device__ float raw_class(int class_id) const { return load(classes_ + class_id * step_); }

    // A Gaussian head follows each coordinate with its uncertainty.
    __device__ float coordinate(int i) const {
        return load(box_ + (head_.kind == kGaussian ? 2 * i : i) * step_);
    }

    __device__ float probability(float raw) const {
        return head_.kind == kNewCoords || head_.kind == kDetection ? raw : sigmoid(raw);
    }

    __device__ float growth(float raw) const {
        if (head_.kind == kNewCoords) return raw * raw * 4.0f;
        return head_.kind == kDetection ? raw * raw : expf(raw);
    }

    const DecodeParameters& p_;
    const Head& head_;
    int anchor_, cell_, step_;
    long long box_, objectness_, classes_;
};

}  // namespace yolo_deploy
