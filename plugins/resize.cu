// The preprocessing kernel, which resizes, pads and scales 8-bit images into the network's input.
#include "pixels.h"

namespace yolo_deploy {

__device__ inline int blend_at(const ResizeSource& source, const Taps& x, const Taps& y,
                               int channel) {
    const auto row = [&](int at) {
        return blend_columns(x, sample(source, at, x.first, channel),
                             sample(source, at, x.second, channel));
    };
    return blend_rows(y, row(y.first), row(y.second));
}

// It runs a thread for each output pixel (x) of each image (y).
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_resize(const __grid_constant__ ResizeParameters p) {
    const int plane = p.width * p.height, pixel = blockIdx.x * kTileThreads + threadIdx.x;
    if (pixel >= plane) return;
    const ResizeSource source = p.sources[blockIdx.y];
    float* out = p.images + 1LL * blockIdx.y * p.channels * plane + pixel;

    const int column = pixel % p.width - source.left, row = pixel / p.width - source.top;
    if (column < 0 || column >= source.resized_width || row < 0 || row >= source.resized_height) {
        for (int channel = 0; channel < p.channels; ++channel) out[channel * plane] = p.pad_value;
        return;
    }
    const Taps x = source.taps[column], y = source.taps[source.resized_width + row];
    int bgr[3];
    for (int c = 0; c < 3; ++c) bgr[c] = blend_at(source, x, y, c);

    if (p.channels == 1) {
        *out = gray(bgr[0], bgr[1], bgr[2]) * p.pixel_scale;
    } else {
        for (int c = 0; c < 3; ++c)
            out[c * plane] = (p.is_bgr ? bgr[c] : bgr[2 - c]) * p.pixel_scale;
    }
}

}  // namespace yolo_deploy
