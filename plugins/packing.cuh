// Lets the threads of a block pack items of varying size, and keep their order.
#pragma once

#include "parameters.h"

namespace yolo_deploy {

// One thread's run of consecutive items, and where they go.
struct Share {
    int first, stop;
    long long offset;  // The total size of the items before `first`.
    long long total;  // The total size of all the items.
};

// Divides `count` items among a block of kImageThreads, every thread of which must call it.
template <class SizeOf>
__device__ Share share_of(int count, SizeOf size_of) {
    __shared__ long long sizes[kImageThreads];
    const int thread = threadIdx.x, length = count / kImageThreads + 1;
    Share share = {min(thread * length, count), min((thread + 1) * length, count), 0, 0};
    long long own = 0;
    for (int i = share.first; i < share.stop; ++i) own += size_of(i);
    sizes[thread] = own;
    __syncthreads();
    for (int other = 0; other * length < count; ++other) {
        if (other == thread) share.offset = share.total;
        share.total += sizes[other];
    }
    return share;
}

}  // namespace yolo_deploy
