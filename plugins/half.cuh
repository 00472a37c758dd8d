// Converts FP16 values without cuda_fp16.h, so that NVRTC needs no toolkit headers.
#pragma once

__device__ inline float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
