// YoloNms: greedy IoU or DIoU suppression of candidates that are already in order.
#include "parameters.h"

namespace yolo_deploy {

using Mask = unsigned long long;  // A bit for each candidate in a chunk.
constexpr int kChunk = 64;
constexpr int kLanes = kImageThreads / kChunk;  // The threads that work on one candidate.
static_assert(kLanes == sizeof(Mask), "Each lane writes one byte of its candidate's masks.");

// In fractions of the input, as in Darknet: the ratio of two lengths depends on the axes' scales.
__device__ inline float squared_length(const NmsParameters& p, float x, float y) {
    x *= 1.0f / p.input_width;
    y *= 1.0f / p.input_height;
    return x * x + y * y;
}

__device__ inline float area(const Box& box) {
    return (box.right - box.left) * (box.bottom - box.top);
}

__device__ inline bool suppresses(const NmsParameters& p, const Box& a, const Box& b, float limit) {
    const float intersection = fmaxf(fminf(a.right, b.right) - fmaxf(a.left, b.left), 0.0f) *
                               fmaxf(fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top), 0.0f);
    if (intersection == 0.0f) return false;  // Most pairs end here, before the division.
    const float iou = intersection / (area(a) + area(b) - intersection);
    if (!(iou > limit)) return false;  // Areas that overflow give NaN, which ends here too.
    if (p.distance_exponent == 0.0f) return true;
    const float distance = squared_length(p, ((a.left + a.right) - (b.left + b.right)) * 0.5f,
                                          ((a.top + a.bottom) - (b.top + b.bottom)) * 0.5f);
    const float diagonal = squared_length(p, fmaxf(a.right, b.right) - fminf(a.left, b.left),
                                          fmaxf(a.bottom, b.bottom) - fminf(a.top, b.top));
    return iou - powf(distance / diagonal, p.distance_exponent) > limit;
}

// A block for each image. Each round tests a chunk against the boxes kept so far and against
// itself in parallel, which leaves a few bit operations to settle it in order.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_nms(const __grid_constant__ NmsParameters p) {
    __shared__ Box chunk_boxes[kChunk];
    __shared__ int chunk_classes[kChunk];
    // For each candidate: the better ones in its chunk that overlap it, and if a kept box does.
    __shared__ Mask rivals[kChunk], beaten[kChunk];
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
    const float limit = p.iou[image];
    // No IoU exceeds 1, so such a threshold keeps every box. Models without NMS run this way.
    const bool can_suppress = limit < 1.0f;
    const bool agnostic = p.agnostic[image] != 0.0f;
    int kept = 0;

    for (int start = 0; start < total && kept < p.max_detections; start += kChunk) {
        const int size = min(kChunk, total - start), row = first_row + start + min(bit, size - 1);
        const Box box = p.candidates.boxes[row];
        const int class_id = p.candidates.classes[row];
        if (lane == 0) chunk_boxes[bit] = box, chunk_classes[bit] = class_id;
        __syncthreads();

        const auto loses_to = [&](const Box& better, int its_class) {
            return (agnostic || its_class == class_id) && suppresses(p, better, box, limit);
        };
        bool is_beaten = bit >= size;
        unsigned rival_bits = 0;
        if (can_suppress) {
            for (int better = lane; better < kept && !is_beaten; better += kLanes)
                is_beaten = loses_to(boxes[better], classes[better]);
            for (int i = 0; i < 8 && 8 * lane + i < bit && !is_beaten; ++i)
                rival_bits |= loses_to(chunk_boxes[8 * lane + i], chunk_classes[8 * lane + i]) << i;
        }
        reinterpret_cast<unsigned char*>(&beaten[bit])[lane] = is_beaten;
        reinterpret_cast<unsigned char*>(&rivals[bit])[lane] = rival_bits;
        __syncthreads();

        if (lane == 0) {
            Mask alive = 0;
#pragma unroll
            for (int i = 0; i < kChunk; ++i)
                if (!(beaten[i] | (rivals[i] & alive))) alive |= Mask{1} << i;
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
    for (int i = kept + thread; i < p.max_detections; i += blockDim.x) {
        boxes[i] = Box{};
        scores[i] = 0.0f;
        classes[i] = total == p.candidate_rows && i == p.max_detections - 1 ? kMoreCandidates : 0;
        if (indices) indices[i] = 0;
    }
}

}  // namespace yolo_deploy
