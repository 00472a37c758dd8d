// The kernels that compute each box's mask logits in a window around it, so that the prototypes
// need not be downloaded. yolo_deploy/tasks/segment.py finds the same windows on the CPU.
//
// A copy in a CUDA graph has a fixed size, so the logits are written straight into pinned host
// memory. Only the bytes that are used then cross the bus.
#include "packing.cuh"

namespace yolo_deploy {

__device__ inline int boxes_with_masks(const MaskParameters& p, int image) {
    return min(p.counts[image], p.targets[image].max_boxes);
}

__device__ inline Window window_around(const MaskParameters& p, const Box& box, int margin) {
    const auto edge = [&](float position, int shift, int least, int most) {
        return static_cast<int>(fminf(fmaxf(floorf(position / p.stride) + shift, least), most));
    };
    const int left = edge(box.left, -margin, 0, p.width), top = edge(box.top, -margin, 0, p.height);
    return {left, top, edge(box.right, margin + 1, left, p.width),
            edge(box.bottom, margin + 1, top, p.height)};
}

__device__ inline int area(const Window& window) {
    return (window.right - window.left) * (window.bottom - window.top);
}

// Finds each box's window, and where its logits start. It runs a block for each image.
extern "C" __global__ void __launch_bounds__(kImageThreads)
    yolo_windows(const __grid_constant__ MaskParameters p) {
    const int image = blockIdx.x, first_row = image * p.rows, count = boxes_with_masks(p, image);
    const int margin = p.targets[image].margin, capacity = p.channels * p.height * p.width;
    const auto window = [&](int i) { return window_around(p, p.boxes[first_row + i], margin); };
    const Share share = share_of(count, [&](int i) { return area(window(i)); });
    const bool fits = share.total <= capacity;
    if (fits) {
        int start = static_cast<int>(share.offset);
        for (int i = share.first; i < share.stop; ++i) {
            p.starts[first_row + i] = start;
            start += area(p.windows[first_row + i] = window(i));
        }
    }
    for (int i = (fits ? count : 0) + threadIdx.x; i < p.rows; i += kImageThreads)
        p.windows[first_row + i] =
            fits || i ? Window{} : Window{kWholePrototypes, 0, p.width, p.height};
    if (threadIdx.x == 0) p.sizes[image] = fits ? static_cast<int>(share.total) : capacity;
}

// Writes the logits. It runs kMaskBlocks blocks (x) for each image (y). Neighbouring threads have
// neighbouring logits, so the writes reach the host in whole lines.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_masks(const __grid_constant__ MaskParameters p) {
    const int image = blockIdx.y, first_row = image * p.rows, count = boxes_with_masks(p, image);
    const int plane = p.height * p.width, size = p.sizes[image];
    const float* const prototypes = p.prototypes + 1LL * image * p.channels * plane;
    float* const out = p.targets[image].logits;
    const bool is_whole = p.windows[first_row].left == kWholePrototypes;
    constexpr int kStep = kMaskBlocks * kTileThreads;
    for (int at = blockIdx.x * kTileThreads + threadIdx.x; at < size; at += kStep) {
        if (is_whole) {
            out[at] = prototypes[at];
            continue;
        }
        // The last box that starts at or before this logit is its own, even among empty windows.
        int row = first_row;
        for (int stop = first_row + count; stop - row > 1;) {
            const int middle = row + (stop - row) / 2;
            (p.starts[middle] <= at ? row : stop) = middle;
        }
        const Window window = p.windows[row];
        const int inside = at - p.starts[row], columns = window.right - window.left;
        const int x = window.left + inside % columns, y = window.top + inside / columns;
        const float* const pixel = prototypes + y * p.width + x;
        const float* const coefficients = p.coefficients + 1LL * row * p.channels;
        float logit = 0.0f;
#pragma unroll 8
        for (int c = 0; c < p.channels; ++c) logit += coefficients[c] * pixel[c * plane];
        out[at] = logit;
    }
}

}  // namespace yolo_deploy
