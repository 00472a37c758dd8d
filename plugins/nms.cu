// The kernel of YoloNms, which runs greedy IoU or DIoU NMS on candidates that are sorted by score.
#include "parameters.h"

namespace yolo_deploy {

using Mask = unsigned long long;  // A mask has a bit for each candidate in a chunk.
constexpr int kChunk = 64;
constexpr int kLanes = kImageThreads / kChunk;  // This many threads work on one candidate.
static_assert(kLanes == sizeof(Mask), "Each lane writes one byte of its candidate's masks.");

// Lengths are measured in fractions of the input's width and height, as in Darknet. The unit
// matters, because the ratio of two lengths depends on each axis's scale.
__device__ inline float squared_length(const NmsParameters& p, float x, float y) {
    x *= 1.0f / p.input_width;
    y *= 1.0f / p.input_height;
    return x * x + y * y;
}

__device__ inline float area(const Box& box) {
    return (box.right - box.left) * (box.bottom - box.top);
}

__device__ inline bool suppresses(const NmsParameters& p, const Box& a, const Box& b,
                                  float threshold) {
    const float intersection = fmaxf(fminf(a.right, b.right) - fmaxf(a.left, b.left), 0.0f) *
                               fmaxf(fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top), 0.0f);
    if (intersection == 0.0f) return false;  // Most pairs end here, before the division.
    const float iou = intersection / (area(a) + area(b) - intersection);
    if (!(iou > threshold)) return false;  // Areas that overflow give NaN, which ends here too.
    if (p.distance_exponent == 0.0f) return true;
    const float distance = squared_length(p, ((a.left + a.right) - (b.left + b.right)) * 0.5f,
                                          ((a.top + a.bottom) - (b.top + b.bottom)) * 0.5f);
    const float diagonal = squared_length(p, fmaxf(a.right, b.right) - fminf(a.left, b.left),
                                          fmaxf(a.bottom, b.bottom) - fminf(a.top, b.top));
    return iou - powf(distance / diagonal, p.distance_exponent) > threshold;
}

// It runs a block for each image. Each round tests a chunk of candidates, in parallel, against the
// boxes kept so far and against each other. A few bit operations then resolve the chunk in order.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_nms(const __grid_constant__ NmsParameters p) {
    __shared__ Box chunk_boxes[kChunk];
    __shared__ int chunk_classes[kChunk];
    // For each candidate, `overlaps` marks the better ones in its chunk that overlap it, and
    // `suppressed` is not zero if a kept box does.
    __shared__ Mask overlaps[kChunk], suppressed[kChunk];
    __shared__ int kept_after_round;

    const int image = blockIdx.x, thread = threadIdx.x;
    const int bit = thread % kChunk, lane = thread / kChunk;
    const int first_row = image * p.candidate_rows;
    const int total = min(p.candidates.counts[image], p.candidate_rows);
    // The boxes kept so far are read back from the outputs, since shared memory holds too few.
    Box* const boxes = p.boxes + image * p.max_detections;
    float* const scores = p.scores + image * p.max_detections;
    int* const classes = p.classes + image * p.max_detections;
    int* const indices = p.indices ? p.indices + image * p.max_detections : nullptr;
    const float threshold = p.iou[image];
    // No IoU exceeds 1, so such a threshold keeps every box. Models without NMS run this way.
    const bool can_suppress = threshold < 1.0f;
    const bool agnostic = p.agnostic[image] != 0.0f;
    int kept = 0;

    for (int start = 0; start < total && kept < p.max_detections; start += kChunk) {
        const int size = min(kChunk, total - start), row = first_row + start + min(bit, size - 1);
        const Box box = p.candidates.boxes[row];
        const int class_id = p.candidates.classes[row];
        if (lane == 0) chunk_boxes[bit] = box, chunk_classes[bit] = class_id;
        __syncthreads();

        const auto suppressed_by = [&](const Box& better, int its_class) {
            return (agnostic || its_class == class_id) && suppresses(p, better, box, threshold);
        };
        bool is_suppressed = bit >= size;
        unsigned overlap_bits = 0;
        if (can_suppress) {
            for (int better = lane; better < kept && !is_suppressed; better += kLanes)
                is_suppressed = suppressed_by(boxes[better], classes[better]);
            for (int i = 0; i < 8 && 8 * lane + i < bit && !is_suppressed; ++i) {
                const int better = 8 * lane + i;
                overlap_bits |= suppressed_by(chunk_boxes[better], chunk_classes[better]) << i;
            }
        }
        reinterpret_cast<unsigned char*>(&suppressed[bit])[lane] = is_suppressed;
        reinterpret_cast<unsigned char*>(&overlaps[bit])[lane] = overlap_bits;
        __syncthreads();

        if (lane == 0) {
            Mask alive = 0;
#pragma unroll
            for (int i = 0; i < kChunk; ++i)
                if (!(suppressed[i] | (overlaps[i] & alive))) alive |= Mask{1} << i;
            const int at = kept + __popcll(alive & ((Mask{1} << bit) - 1));
            if ((alive >> bit & 1) && at < p.max_detections) {
                boxes[at] = box;
                scores[at] = p.candidates.scores[row];
                classes[at] = class_id;
                if (indices) indices[at] = p.candidates.indices[row];
            }
            if (bit == 0) kept_after_round = min(kept + __popcll(alive), p.max_detections);
        }
        __syncthreads();
        kept = kept_after_round;
    }

    if (thread == 0) p.counts[image] = kept;
    // Unused rows are zero, but the last one flags an image that filled every candidate row.
    for (int i = kept + thread; i < p.max_detections; i += blockDim.x) {
        boxes[i] = Box{};
        scores[i] = 0.0f;
        classes[i] = total == p.candidate_rows && i == p.max_detections - 1 ? kMoreCandidates : 0;
        if (indices) indices[i] = 0;
    }
}

}  // namespace yolo_deploy
