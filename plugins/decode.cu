// The kernels of YoloDecode, which turn raw heads into each image's best candidates, sorted by
// score. A candidate is a prediction and a class whose score passes the confidence threshold.
//
// Each candidate gets a 64-bit sort key. The high half is its score, and the low half is the
// complement of its position, prediction * classes + class. Keys are unique, so sorting them undoes
// the arbitrary order of the atomics, and equal scores always come out in the same order.
//
// The kernels at the end of this file run in the order shown. yolo_rescan and yolo_select return at
// once unless an image has too many candidates, which the host cannot know when it launches them.
#include "heads.cuh"

namespace yolo_deploy {

using Key = unsigned long long;  // Zero stands for no candidate.

__device__ inline Key make_key(float score, unsigned position) {
    return static_cast<Key>(__float_as_uint(score)) << 32 | ~position;
}

__device__ inline Key* keys_of(const DecodeParameters& p, int image) {
    return p.keys + 1LL * image * kKeyCapacity;
}

// Calls visit(key) for each candidate in one tile of consecutive predictions. Every thread of the
// block must call it. The threads of a prediction divide its classes among them, and then the
// values of its box. Neighbouring threads have neighbouring predictions, so their loads coalesce.
template <int kThreads, class Visit>
__device__ void scan_tile(const DecodeParameters& p, int image, int tile, Visit visit) {
    constexpr int kPredictions = kThreads / kThreadsPerPrediction;
    __shared__ Key best_keys[kThreadsPerPrediction][kPredictions];
    __shared__ bool value_is_finite[5][kPredictions];
    const int column = threadIdx.x % kPredictions, lane = threadIdx.x / kPredictions;
    const int index = tile * kPredictions + column;
    const Prediction prediction(p, image, min(index, p.prediction_count - 1));
    // Only positive floats sort by their bits.
    const float confidence = fmaxf(p.confidence[image], 0.0f);

    ClassScale scale = {};
    const auto for_each_key = [&](auto use) {
        for (int class_id = lane; class_id < p.class_count; class_id += kThreadsPerPrediction) {
            const float score = prediction.score(class_id, scale);
            if (score > confidence && is_finite(score))
                use(make_key(score, index * p.class_count + class_id));
        }
    };
    Key own_best = 0;
    if (index < p.prediction_count &&
        prediction.may_pass(confidence, lane, kThreadsPerPrediction)) {
        scale = prediction.class_scale();
        for_each_key([&](Key key) { own_best = max(own_best, key); });
    }
    best_keys[lane][column] = own_best;
    if (!__syncthreads_or(own_best != 0)) return;

    Key prediction_best = 0;
    for (int other = 0; other < kThreadsPerPrediction; ++other)
        prediction_best = max(prediction_best, best_keys[other][column]);
    if (prediction_best && lane < p.box_values)
        value_is_finite[lane][column] = is_finite(prediction.box_value(lane));
    __syncthreads();

    if (!own_best) return;
    for (int value = 0; value < p.box_values; ++value)
        if (!value_is_finite[value][column]) return;
    if (!p.best_class)
        for_each_key(visit);
    else if (own_best == prediction_best)
        visit(own_best);
}

// Returns the cut-off that exactly the best `count` keys reach. This is a radix selection, which
// finds it a byte at a time from the top. scan(visit) has the block call visit(key) for every key.
template <class Scan>
__device__ Key find_cutoff(Scan scan, int count) {
    __shared__ int histogram[256];
    __shared__ int chosen_byte, still_wanted;
    const int thread = threadIdx.x;
    Key cutoff = 0;
    for (int shift = 56, wanted = count; wanted; shift -= 8) {
        if (thread < 256) histogram[thread] = 0;
        __syncthreads();
        scan([=](Key key) {
            if ((key ^ cutoff) >> shift < 256) atomicAdd(&histogram[key >> shift & 255], 1);
        });
        __syncthreads();
        if (thread < 256) {
            int left = wanted;
            for (int byte = 1; byte < 256; ++byte) left -= byte > thread ? histogram[byte] : 0;
            if (left > 0 && (histogram[thread] >= left || thread == 0)) {
                chosen_byte = thread;
                still_wanted = histogram[thread] > left ? left : 0;
            }
        }
        __syncthreads();
        cutoff |= static_cast<Key>(chosen_byte) << shift;
        wanted = still_wanted;
    }
    return cutoff;
}

// Writes the best `rows` keys of a scan in no order, padded with zeros.
template <class Scan>
__device__ void keep_best(Scan scan, int rows, Key* out) {
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    const Key cutoff = find_cutoff(scan, rows);
    scan([=](Key key) {
        if (key >= cutoff) out[atomicAdd(&count, 1)] = key;
    });
    __syncthreads();
    for (int i = count + threadIdx.x; i < rows; i += kImageThreads) out[i] = 0;
}

// Resets the key counts. It runs as one block.
extern "C" __global__ void yolo_clear(const __grid_constant__ DecodeParameters p) {
    for (int image = threadIdx.x; image < p.batch; image += blockDim.x) p.key_counts[image] = 0;
}

// Counts the candidates, and stores as many keys as fit. It runs a block for each tile (x) of each
// image (y).
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_collect(const __grid_constant__ DecodeParameters p) {
    const int image = blockIdx.y;
    scan_tile<kTileThreads>(p, image, blockIdx.x, [&](Key key) {
        const int at = atomicAdd(&p.key_counts[image], 1);
        if (at < kKeyCapacity) keys_of(p, image)[at] = key;
    });
}

// If the keys overflowed their buffer, a race decided which of them were stored. Each block (x) of
// the image (y) then reads a share of the predictions again, and refills its part of the buffer
// with that share's best keys. The best keys of the whole image must be among them.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_rescan(const __grid_constant__ DecodeParameters p) {
    const int image = blockIdx.y;
    if (p.key_counts[image] <= kKeyCapacity) return;
    const int tiles = (p.prediction_count - 1) / (kImageThreads / kThreadsPerPrediction) + 1;
    const auto scan = [&](auto visit) {
        for (int tile = blockIdx.x; tile < tiles; tile += kKeyCapacity / p.candidate_rows)
            scan_tile<kImageThreads>(p, image, tile, visit);
    };
    keep_best(scan, p.candidate_rows, keys_of(p, image) + blockIdx.x * p.candidate_rows);
}

// Moves the best keys to the start of the buffer. It runs a block for each image.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_select(const __grid_constant__ DecodeParameters p) {
    const int found = p.key_counts[blockIdx.x], rows = p.candidate_rows;
    const int count = found <= kKeyCapacity ? found : kKeyCapacity / rows * rows;
    if (count <= rows) return;
    Key* keys = keys_of(p, blockIdx.x);
    const auto scan = [=](auto visit) {
        for (int start = 0; start < count; start += kImageThreads) {
            const int i = start + threadIdx.x;
            const Key key = i < count ? keys[i] : 0;
            __syncthreads();  // A key may be moved to any place that has been read.
            if (key) visit(key);
        }
    };
    keep_best(scan, rows, keys);
}

// Writes the candidates in order. A candidate's row is the number of keys above its own, so the
// blocks need not cooperate. It runs a block for each tile of candidates (x) of each image (y).
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_sort(const __grid_constant__ DecodeParameters p) {
    constexpr int kShared = 4096;
    __shared__ Key shared[kShared];
    __shared__ int ranks[kTilePredictions];
    const int image = blockIdx.y, first = blockIdx.x * kTilePredictions;
    const int column = threadIdx.x % kTilePredictions, lane = threadIdx.x / kTilePredictions;
    const int count = min(p.key_counts[image], p.candidate_rows);
    if (first == 0 && threadIdx.x == 0) p.out.counts[image] = count;
    if (p.out.indices && lane == 0 && first + column >= count && first + column < p.candidate_rows)
        p.out.indices[image * p.candidate_rows + first + column] = 0;
    if (first >= count) return;

    if (lane == 0) ranks[column] = 0;
    const Key* keys = keys_of(p, image);
    const Key key = keys[min(first + column, count - 1)];
    int above = 0;
    for (int start = 0; start < count; start += kShared) {
        const int size = min(kShared, count - start);
        if (start) __syncthreads();
        for (int i = threadIdx.x; i < size; i += kTileThreads) shared[i] = keys[start + i];
        __syncthreads();
        for (int i = lane; i < size; i += kThreadsPerPrediction) above += shared[i] > key;
    }
    atomicAdd(&ranks[column], above);
    __syncthreads();

    if (first + column >= count) return;
    const unsigned position = ~static_cast<unsigned>(key);
    const int row = image * p.candidate_rows + ranks[column];
    if (lane < p.box_values) {
        const Prediction prediction(p, image, position / p.class_count);
        reinterpret_cast<float*>(p.out.boxes)[row * p.box_values + lane] =
            prediction.box_value(lane);
    } else if (lane == p.box_values) {
        p.out.scores[row] = __uint_as_float(static_cast<unsigned>(key >> 32));
        p.out.classes[row] = position % p.class_count;
        if (p.out.indices) p.out.indices[row] = position / p.class_count;
    }
}

}  // namespace yolo_deploy
