// YoloDecode: raw heads -> each image's best candidates, in order.
//
// A candidate is a 64-bit key: its score above the complement of its position. Keys are unique,
// so sorting them undoes the arbitrary order of the atomics, and ties always fall the same way.
#include "heads.cuh"

namespace yolo_deploy {

using Key = unsigned long long;

__device__ inline Key make_key(float score, unsigned position) {
    return static_cast<Key>(__float_as_uint(score)) << 32 | ~position;
}

// The whole block calls visit(key) for the candidates in kTileThreads consecutive slots.
template <class Visit>
__device__ void scan_tile(const DecodeParameters& p, int image, int first_slot, Visit visit) {
    __shared__ int survivor_count;
    __shared__ int survivors[kTileThreads];
    __shared__ ClassScale scales[kTileThreads];
    // Only positive floats sort by their bits.
    const float confidence = fmaxf(p.confidence[image], 0.0f);
    const int thread = threadIdx.x;

    if (thread == 0) survivor_count = 0;
    __syncthreads();
    if (thread < kTileThreads && first_slot + thread < p.slot_count) {
        const Slot slot(p, image, first_slot + thread);
        if (slot.may_pass(confidence)) {
            const Box box = slot.box();
            if (is_finite(box.left) && is_finite(box.top) && is_finite(box.right) &&
                is_finite(box.bottom)) {
                const int at = atomicAdd(&survivor_count, 1);
                survivors[at] = first_slot + thread;
                scales[at] = slot.class_scale();
            }
        }
    }
    __syncthreads();
    // Survivors are few, so all threads share their classes instead of a few looping over them.
    const int count = survivor_count;
    for (int pair = thread; pair < count * (p.best_class ? 1 : p.class_count); pair += blockDim.x) {
        const int at = pair % count;
        const Slot slot(p, image, survivors[at]);
        const int class_id = p.best_class ? slot.best_class(scales[at]) : pair / count;
        const float score = slot.score(class_id, scales[at]);
        if (score > confidence && is_finite(score))
            visit(make_key(score, survivors[at] * p.class_count + class_id));
    }
    __syncthreads();
}

// The whole block calls visit(key) for all of an image's candidates.
template <class Visit>
__device__ void scan_image(const DecodeParameters& p, int image, Visit visit) {
    const int total = p.key_counts[image];
    if (total <= kKeyCapacity) {
        const Key* keys = p.keys + 1LL * image * kKeyCapacity;
        for (int i = threadIdx.x; i < total; i += blockDim.x) visit(keys[i]);
        __syncthreads();
    } else {
        // Which keys fitted in the buffer was a race, so it is of no use.
        for (int first = 0; first < p.slot_count; first += kTileThreads)
            scan_tile(p, image, first, visit);
    }
}

// The cut-off that exactly kCandidates keys reach, found a byte at a time from the top.
__device__ inline Key find_cutoff(const DecodeParameters& p, int image) {
    __shared__ int histogram[256];
    __shared__ int chosen_byte, still_wanted;
    Key cutoff = 0;
    int wanted = kCandidates;
    for (int shift = 56; shift >= 0; shift -= 8) {
        for (int i = threadIdx.x; i < 256; i += blockDim.x) histogram[i] = 0;
        __syncthreads();
        scan_image(p, image, [=](Key key) {
            if ((key ^ cutoff) >> shift < 256) atomicAdd(&histogram[key >> shift & 255], 1);
        });
        if (threadIdx.x == 0) {
            int byte = 255;
            while (byte > 0 && histogram[byte] < wanted) wanted -= histogram[byte--];
            chosen_byte = byte;
            still_wanted = histogram[byte] == wanted ? 0 : wanted;
        }
        __syncthreads();
        cutoff |= static_cast<Key>(chosen_byte) << shift;
        wanted = still_wanted;
        if (wanted == 0) break;
    }
    return cutoff;
}

// Bitonic, over the smallest power of two that holds the keys.
__device__ inline void sort_descending(Key* keys, int count) {
    int padded = 1;
    while (padded < count) padded *= 2;
    for (int i = count + threadIdx.x; i < padded; i += blockDim.x) keys[i] = 0;
    __syncthreads();
    for (int run = 2; run <= padded; run *= 2) {
        for (int gap = run / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
                const int low = 2 * pair - (pair & (gap - 1)), high = low + gap;
                const Key a = keys[low], b = keys[high];
                if ((a < b) == ((low & run) == 0)) {
                    keys[low] = b;
                    keys[high] = a;
                }
            }
            __syncthreads();
        }
    }
}

// One block.
extern "C" __global__ void yolo_clear(const __grid_constant__ DecodeParameters p) {
    for (int image = threadIdx.x; image < p.batch; image += blockDim.x) p.key_counts[image] = 0;
}

// A block for each tile (x) of each image (y).
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_collect(const __grid_constant__ DecodeParameters p) {
    const int image = blockIdx.y;
    scan_tile(p, image, blockIdx.x * kTileThreads, [&](Key key) {
        const int at = atomicAdd(&p.key_counts[image], 1);
        if (at < kKeyCapacity) p.keys[1LL * image * kKeyCapacity + at] = key;
    });
}

// A block for each image.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_select(const __grid_constant__ DecodeParameters p) {
    __shared__ Key best[kCandidates];
    __shared__ int best_count;
    const int image = blockIdx.x;
    const Key cutoff = p.key_counts[image] > kCandidates ? find_cutoff(p, image) : 0;

    if (threadIdx.x == 0) best_count = 0;
    __syncthreads();
    scan_image(p, image, [=](Key key) {
        if (key < cutoff) return;
        const int at = atomicAdd(&best_count, 1);
        if (at < kCandidates) best[at] = key;
    });
    const int count = min(best_count, kCandidates);
    sort_descending(best, count);

    if (threadIdx.x == 0) p.out.counts[image] = count;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const unsigned position = ~static_cast<unsigned>(best[i]);
        const int row = image * kCandidates + i;
        p.out.boxes[row] = Slot(p, image, position / p.class_count).box();
        p.out.scores[row] = __uint_as_float(static_cast<unsigned>(best[i] >> 32));
        p.out.classes[row] = position % p.class_count;
    }
}

}  // namespace yolo_deploy
