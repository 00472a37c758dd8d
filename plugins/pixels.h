// The fixed-point arithmetic of OpenCV's bilinear resize and colour conversions. The resize kernel
// and the C++ library's CPU path share it, so both give the network the pixels that Python does.
#pragma once

#include "parameters.h"

#if defined(__CUDACC__) || defined(__device__)
#define YOLO_DEPLOY_INLINE __device__ inline
#else
#define YOLO_DEPLOY_INLINE inline
#endif

namespace yolo_deploy {

YOLO_DEPLOY_INLINE int clamp_to(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

// Returns one channel of a source pixel. Channel 0 is blue.
YOLO_DEPLOY_INLINE int sample(const ResizeSource& source, int row, int column, int channel) {
    const unsigned char* pixel =
        source.pixels + row * source.row_step + column * source.column_step;
    if (!source.chroma) return pixel[channel * source.channel_step];
    // NV12 is converted as BT.601 with limited range, in units of 2^-20.
    const unsigned char* chroma = source.chroma + row / 2 * source.row_step + column / 2 * 2;
    const int u = chroma[0] - 128, v = chroma[1] - 128;
    const int colour =
        channel == 0 ? 2116026 * u : channel == 1 ? -409993 * u - 852492 * v : 1673527 * v;
    return clamp_to((1220542 * clamp_to(*pixel - 16, 0, 255) + colour + (1 << 19)) >> 20, 0, 255);
}

// Blends two neighbours in a row. The result is 128 times a pixel value, so it fits in 16 bits.
YOLO_DEPLOY_INLINE int blend_columns(const Taps& x, int first, int second) {
    return (first * x.first_weight + second * x.second_weight) >> 4;
}

// Blends two results of blend_columns into an 8-bit pixel value.
YOLO_DEPLOY_INLINE int blend_rows(const Taps& y, int first, int second) {
    return ((y.first_weight * first >> 16) + (y.second_weight * second >> 16) + 2) >> 2;
}

YOLO_DEPLOY_INLINE int gray(int blue, int green, int red) {
    return (blue * 3735 + green * 19235 + red * 9798 + 16384) >> 15;
}

}  // namespace yolo_deploy
