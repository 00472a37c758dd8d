// 8-bit frames -> the network's input. It uses the fixed-point arithmetic of OpenCV's bilinear
// resize and NV12 conversion, so that the GPU and the CPU give the network the same pixels.
#include "parameters.h"

namespace yolo_deploy {

// Two neighbours along one axis, with weights that sum to 2048.
struct Taps {
    int first, second, first_weight, second_weight;
};

__device__ inline Taps taps_at(int index, double step, int size, bool is_x) {
    const float position = static_cast<float>((index + 0.5) * step - 0.5);
    const int before = static_cast<int>(floorf(position));
    // Past an edge, OpenCV puts all the weight on one column, but still blends a row with itself.
    const bool outside = before < 0 || before >= size - 1;
    const float fraction = is_x && outside ? 0.0f : position - before;
    return {min(max(before, 0), size - 1), min(before + 1, size - 1),
            __float2int_rn((1.0f - fraction) * 2048.0f), __float2int_rn(fraction * 2048.0f)};
}

// Channel 0 is blue.
__device__ inline int sample(const Frame& frame, int row, int column, int channel) {
    const unsigned char* pixel = frame.pixels + row * frame.row_step + column * frame.column_step;
    if (!frame.chroma) return pixel[channel * frame.channel_step];
    // BT.601 with limited range, in units of 2^-20.
    const unsigned char* chroma = frame.chroma + row / 2 * frame.row_step + column / 2 * 2;
    const int u = chroma[0] - 128, v = chroma[1] - 128;
    const int colour =
        channel == 0 ? 2116026 * u : channel == 1 ? -409993 * u - 852492 * v : 1673527 * v;
    return min(max((1220542 * max(*pixel - 16, 0) + colour + (1 << 19)) >> 20, 0), 255);
}

__device__ inline int blend_row(const Frame& frame, int row, int channel, const Taps& x, int weight) {
    const int sum = sample(frame, row, x.first, channel) * x.first_weight +
                    sample(frame, row, x.second, channel) * x.second_weight;
    return weight * (sum >> 4) >> 16;
}

// A thread for each output pixel (x) of each image (y).
extern "C" __global__ void __launch_bounds__(kTileThreads)
    yolo_resize(const __grid_constant__ ResizeParameters p) {
    const int plane = p.width * p.height, pixel = blockIdx.x * kTileThreads + threadIdx.x;
    if (pixel >= plane) return;
    const Frame frame = p.frames[blockIdx.y];
    float* out = p.images + 1LL * blockIdx.y * p.channels * plane + pixel;

    const int column = pixel % p.width - frame.left, row = pixel / p.width - frame.top;
    if (column < 0 || column >= frame.fitted_width || row < 0 || row >= frame.fitted_height) {
        for (int channel = 0; channel < p.channels; ++channel) out[channel * plane] = p.pad_value;
        return;
    }
    const Taps x = taps_at(column, frame.step_x, frame.width, true);
    const Taps y = taps_at(row, frame.step_y, frame.height, false);
    int bgr[3];
    for (int c = 0; c < 3; ++c)
        bgr[c] = (blend_row(frame, y.first, c, x, y.first_weight) +
                  blend_row(frame, y.second, c, x, y.second_weight) + 2) >> 2;

    if (p.channels == 1) {
        *out = ((bgr[0] * 3735 + bgr[1] * 19235 + bgr[2] * 9798 + 16384) >> 15) * p.pixel_scale;
    } else {
        for (int c = 0; c < 3; ++c) out[c * plane] = (p.is_bgr ? bgr[c] : bgr[2 - c]) * p.pixel_scale;
    }
}

}  // namespace yolo_deploy
