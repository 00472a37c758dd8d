// YoloNms: greedy IoU or DIoU suppression of candidates that are already in order.
#include "parameters.h"

namespace yolo_deploy {

using Mask = unsigned long long;  // A bit for each candidate in a chunk.
constexpr int kChunk = 64;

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
    const float iou = intersection / (area(a) + area(b) - intersection);
    if (!(iou > limit)) return false;  // Empty boxes give NaN, which ends here too.
    if (p.distance_exponent == 0.0f) return true;
    const float distance = squared_length(p, ((a.left + a.right) - (b.left + b.right)) * 0.5f,
                                          ((a.top + a.bottom) - (b.top + b.bottom)) * 0.5f);
    const float diagonal = squared_length(p, fmaxf(a.right, b.right) - fminf(a.left, b.left),
                                          fmaxf(a.bottom, b.bottom) - fminf(a.top, b.top));
    return iou - powf(distance / diagonal, p.distance_exponent) > limit;
}

// A block for each image. Each round tests a chunk against the boxes kept so far and against
// itself in parallel, which leaves one thread a few bit operations to settle it.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_nms(const __grid_constant__ NmsParameters p) {
    // The kept boxes, followed by the chunk.
    __shared__ Box boxes[kMaxDetections + kChunk];
    __shared__ int groups[kMaxDetections + kChunk];
    __shared__ int kept_rows[kMaxDetections];
    __shared__ Mask victims[kChunk];
    __shared__ Mask beaten_by_kept, survivors;

    const int image = blockIdx.x, thread = threadIdx.x;
    const int first_row = image * kCandidates, total = min(p.candidates.counts[image], kCandidates);
    const float limit = p.iou[image];
    const bool agnostic = p.agnostic[image] != 0.0f;
    int kept = 0;

    for (int start = 0; start < total && kept < p.max_detections; start += kChunk) {
        const int size = min(kChunk, total - start), row = first_row + start + thread;
        Box box = {};
        int group = 0;
        if (thread < size) {
            boxes[kept + thread] = box = p.candidates.boxes[row];
            groups[kept + thread] = group = agnostic ? 0 : p.candidates.classes[row];
            victims[thread] = 0;
        }
        if (thread == 0) beaten_by_kept = 0;
        __syncthreads();

        for (int pair = thread; pair < (kept + size) * kChunk; pair += blockDim.x) {
            const int better = pair / kChunk, bit = pair % kChunk, worse = kept + bit;
            if (bit < size && better < worse && groups[better] == groups[worse] &&
                suppresses(p, boxes[better], boxes[worse], limit))
                atomicOr(better < kept ? &beaten_by_kept : &victims[better - kept], Mask{1} << bit);
        }
        __syncthreads();

        if (thread == 0) {
            Mask beaten = beaten_by_kept;
            for (int bit = 0; bit < size; ++bit)
                if (!(beaten >> bit & 1)) beaten |= victims[bit];
            survivors = ~beaten & (~Mask{0} >> (kChunk - size));
        }
        __syncthreads();

        const Mask alive = survivors;
        if (thread < size && (alive >> thread & 1)) {
            const int at = kept + __popcll(alive & ((Mask{1} << thread) - 1));
            if (at < p.max_detections) {
                boxes[at] = box;
                groups[at] = group;
                kept_rows[at] = row;
            }
        }
        kept = min(kept + __popcll(alive), p.max_detections);
        __syncthreads();
    }

    if (thread == 0) p.counts[image] = kept;
    for (int i = thread; i < p.max_detections; i += blockDim.x) {
        const int row = image * p.max_detections + i;
        p.boxes[row] = i < kept ? boxes[i] : Box{};
        p.scores[row] = i < kept ? p.candidates.scores[kept_rows[i]] : 0.0f;
        p.classes[row] = i < kept ? p.candidates.classes[kept_rows[i]] : 0;
    }
}

}  // namespace yolo_deploy
