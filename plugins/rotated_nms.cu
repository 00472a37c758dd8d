// The kernels of YoloNms for rotated boxes. A box goes if any better box overlaps it, even one that
// went itself, so every candidate can be judged at once. yolo_deploy/graph/postprocess/probiou.py
// has the same arithmetic, and explains it.
#include "angles.cuh"
#include "packing.cuh"

namespace yolo_deploy {

struct Gaussian {
    float x, y, along, across;
    Direction direction;
};

__device__ inline Gaussian gaussian_of(const RotatedBox& box) {
    return {box.x, box.y, box.width * box.width * (1.0f / 12),
            box.height * box.height * (1.0f / 12), direction_of(box.angle)};
}

struct Squares {
    float along, across;
};

__device__ inline Squares squares_in_axes_of(const Gaussian& box, float x, float y) {
    const float along = x * box.direction.cos + y * box.direction.sin;
    const float across = y * box.direction.cos - x * box.direction.sin;
    return {along * along, across * across};
}

// Returns exp(-B), where B is the Bhattacharyya distance. With an empty box it is zero or NaN.
__device__ inline float bhattacharyya_coefficient(const Gaussian& a, const Gaussian& b) {
    const auto weighted_offset = [&](const Gaussian& box) {
        const Squares offset = squares_in_axes_of(box, a.x - b.x, a.y - b.y);
        return offset.along * box.across + offset.across * box.along;
    };
    const Squares turn = squares_in_axes_of(a, b.direction.cos, b.direction.sin);
    const float determinant = (a.along + b.along) * (a.across + b.across) * turn.along +
                              (a.along + b.across) * (a.across + b.along) * turn.across;
    const float offset = (weighted_offset(a) + weighted_offset(b)) / determinant;
    const float areas = (sqrtf(a.along * a.across) * 2.0f) * (sqrtf(b.along * b.across) * 2.0f);
    return expf(offset * -0.25f) * sqrtf(areas / determinant);
}

__device__ inline Box upright_around(const RotatedBox& box) {
    const Direction turn = direction_of(box.angle);
    const float x = (fabsf(box.width * turn.cos) + fabsf(box.height * turn.sin)) * 0.5f;
    const float y = (fabsf(box.height * turn.cos) + fabsf(box.width * turn.sin)) * 0.5f;
    return {box.x - x, box.y - y, box.x + x, box.y + y};
}

// Marks the candidates that survive. It runs a block for each tile of candidates (x) of each image
// (y). The threads of a candidate divide the better ones among them.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_suppress(const __grid_constant__ NmsParameters p) {
    __shared__ Gaussian rivals[kTileThreads];
    __shared__ int rival_classes[kTileThreads];
    __shared__ int hits[kTilePredictions];
    const int image = blockIdx.y, first = blockIdx.x * kTilePredictions, thread = threadIdx.x;
    const int total = min(p.candidates.counts[image], p.candidate_rows);
    if (first >= total) return;

    const int column = thread % kTilePredictions, lane = thread / kTilePredictions;
    const int first_row = image * p.candidate_rows, rank = min(first + column, total - 1);
    const RotatedBox* boxes = reinterpret_cast<const RotatedBox*>(p.candidates.boxes) + first_row;
    const int* classes = p.candidates.classes + first_row;
    const Gaussian own = gaussian_of(boxes[rank]);
    const int class_id = classes[rank];
    const bool agnostic = p.agnostic[image] != 0.0f;
    // ProbIoU equals the threshold at this coefficient. Rounding can take that of two equal boxes
    // past 1, so a threshold of 1 compares nothing.
    const float least = p.iou[image] * (2.0f - p.iou[image]) + 1e-7f;
    const int rival_count = least < 1.0f ? min(first + kTilePredictions, total) : 0;

    if (lane == 0) hits[column] = 0;
    bool is_suppressed = false;
    for (int start = 0; start < rival_count; start += kTileThreads) {
        if (start + thread < rival_count) {
            rivals[thread] = gaussian_of(boxes[start + thread]);
            rival_classes[thread] = classes[start + thread];
        }
        __syncthreads();
        const int better = min(kTileThreads, rank - start);
        for (int i = lane; i < better && !is_suppressed; i += kThreadsPerPrediction)
            is_suppressed = (agnostic || rival_classes[i] == class_id) &&
                            bhattacharyya_coefficient(rivals[i], own) > least;
        __syncthreads();
    }
    if (is_suppressed) atomicAdd(&hits[column], 1);
    __syncthreads();
    if (lane == 0 && first + column < total) p.survives[first_row + rank] = hits[column] == 0;
}

// Writes the survivors in order. It runs a block for each image.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_keep(const __grid_constant__ NmsParameters p) {
    const int image = blockIdx.x, first_row = image * p.candidate_rows;
    const int total = min(p.candidates.counts[image], p.candidate_rows);
    const auto write = [&](int at, const RotatedBox& box, float score, int class_id, int index) {
        const int row = image * p.max_detections + at;
        reinterpret_cast<RotatedBox*>(p.boxes)[row] = box;
        p.scores[row] = score;
        p.classes[row] = class_id;
        if (p.indices) p.indices[row] = index;
        if (p.upright_boxes) p.upright_boxes[row] = upright_around(box);
    };

    const Share share = share_of(total, [&](int i) { return p.survives[first_row + i]; });
    int at = static_cast<int>(share.offset);
    for (int row = first_row + share.first; row < first_row + share.stop; ++row)
        if (p.survives[row] && at < p.max_detections)
            write(at++, reinterpret_cast<const RotatedBox*>(p.candidates.boxes)[row],
                  p.candidates.scores[row], p.candidates.classes[row],
                  p.indices ? p.candidates.indices[row] : 0);

    const int kept = min(static_cast<int>(share.total), p.max_detections);
    if (threadIdx.x == 0) p.counts[image] = kept;
    // Unused rows are zero, but the last one flags an image that filled every candidate row.
    for (int i = kept + threadIdx.x; i < p.max_detections; i += kImageThreads) {
        const bool is_flag = total == p.candidate_rows && i == p.max_detections - 1;
        write(i, RotatedBox{}, 0.0f, is_flag ? kMoreCandidates : 0, 0);
    }
}

}  // namespace yolo_deploy
