// Defines the CUDA keywords and intrinsics that our kernels use, so that g++ can compile them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#ifndef __shared__
#define __shared__ static
#endif
#define __syncthreads() simulation::wait_at_barrier(__LINE__, false)
#define __syncthreads_or(vote) simulation::wait_at_barrier(__LINE__, vote)

namespace simulation {

struct Index {
    unsigned x, y;
};
extern Index threadIdx, blockIdx, blockDim;

// Returns whether any thread of the block voted true.
bool wait_at_barrier(int line, bool vote);

template <class To, class From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

}  // namespace simulation

using simulation::blockDim, simulation::blockIdx, simulation::threadIdx;
using std::max, std::min;

// One thread runs at a time, so every operation is atomic.
inline int atomicAdd(int* at, int value) { return (*at += value) - value; }
inline void sincospif(float turns, float* sine, float* cosine) {
    *sine = static_cast<float>(std::sin(M_PI * turns));
    *cosine = static_cast<float>(std::cos(M_PI * turns));
}
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline unsigned __float_as_uint(float x) { return simulation::same_bits<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return simulation::same_bits<float>(x); }
