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

YOLO_DEPLOY_INLINE int within(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

// Channel 0 is blue.
YOLO_DEPLOY_INLINE int sample(const Frame& frame, int row, int column, int channel) {
    const unsigned char* pixel = frame.pixels + row * frame.row_step + column * frame.column_step;
    if (!frame.chroma) return pixel[channel * frame.channel_step];
    // BT.601 with limited range, in units of 2^-20.
    const unsigned char* chroma = frame.chroma + row / 2 * frame.row_step + column / 2 * 2;
    const int u = chroma[0] - 128, v = chroma[1] - 128;
    const int colour =
        channel == 0 ? 2116026 * u : channel == 1 ? -409993 * u - 852492 * v : 1673527 * v;
    return within((1220542 * within(*pixel - 16, 0, 255) + colour + (1 << 19)) >> 20, 0, 255);
}

// In 128ths of a level, so it fits in 16 bits.
YOLO_DEPLOY_INLINE int blend_columns(const Taps& x, int first, int second) {
    return (first * x.first_weight + second * x.second_weight) >> 4;
}

// From two results of blend_columns to a level.
YOLO_DEPLOY_INLINE int blend_rows(const Taps& y, int first, int second) {
    return ((y.first_weight * first >> 16) + (y.second_weight * second >> 16) + 2) >> 2;
}

YOLO_DEPLOY_INLINE int gray(int blue, int green, int red) {
    return (blue * 3735 + green * 19235 + red * 9798 + 16384) >> 15;
}

}  // namespace yolo_deploy
