// Runs the real kernel sources on the CPU. Each thread of a block is a coroutine that yields at
// __syncthreads(). Blocks, and threads between barriers, run in a seeded random order, so that a
// missing barrier or a reliance on the order of atomics changes the result.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
// One section, so that it can be filled with garbage before each block as a GPU would leave it.
#define __shared__ static __attribute__((section("shared_memory")))
#define __syncthreads() wait_at_barrier(__LINE__)

using std::max;
using std::min;

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx, blockDim;

namespace {

constexpr int kFinished = -1;
constexpr size_t kStackBytes = 32 << 10;

struct Thread {
    ucontext_t context;
    int barrier_line;
    char stack[kStackBytes];
};

ucontext_t scheduler;
Thread* running;
void (*kernel)(const void*);
const void* parameters;

void wait_at_barrier(int line) {
    running->barrier_line = line;
    swapcontext(&running->context, &scheduler);
}

template <class To, class From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <class T>
T atomicAdd(T* at, T value) {
    return (*at += value) - value;
}
void atomicOr(unsigned long long* at, unsigned long long bits) { *at |= bits; }
int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
int __float2int_rn(float x) { return std::lrint(x); }
unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
float __uint_as_float(unsigned x) { return same_bits<float>(x); }

// Inside this namespace their shared variables have internal linkage, so they can share a section.
#include "decode.cu"
#include "nms.cu"
#include "resize.cu"

template <class Parameters>
void (*adapt(void (*typed)(Parameters)))(const void*) {
    static void (*chosen)(Parameters);
    chosen = typed;
    return [](const void* p) { chosen(*static_cast<const Parameters*>(p)); };
}

std::vector<unsigned> shuffled(unsigned count, std::mt19937& random) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
}

// False if the threads did not all reach the same barrier, which hangs or corrupts on a GPU.
bool run_block(Thread* threads, std::mt19937& random) {
    for (unsigned i = 0; i < blockDim.x; ++i) {
        getcontext(&threads[i].context);
        threads[i].context.uc_stack = {threads[i].stack, 0, kStackBytes};
        threads[i].context.uc_link = &scheduler;
        makecontext(&threads[i].context, [] { kernel(parameters); }, 0);
    }
    do {
        for (unsigned i : shuffled(blockDim.x, random)) {
            threadIdx.x = i;
            running = &threads[i];
            running->barrier_line = kFinished;
            swapcontext(&scheduler, &running->context);
        }
        for (unsigned i = 1; i < blockDim.x; ++i)
            if (threads[i].barrier_line != threads[0].barrier_line) return false;
    } while (threads[0].barrier_line != kFinished);
    return true;
}

}  // namespace

extern "C" char __start_shared_memory[], __stop_shared_memory[];

extern "C" bool launch(const char* name, unsigned blocks_x, unsigned blocks_y, unsigned threads,
                       const void* given, unsigned seed) {
    using namespace yolo_deploy;
    const std::string wanted = name;
    if (wanted == "yolo_clear") kernel = adapt(yolo_clear);
    else if (wanted == "yolo_collect") kernel = adapt(yolo_collect);
    else if (wanted == "yolo_select") kernel = adapt(yolo_select);
    else if (wanted == "yolo_nms") kernel = adapt(yolo_nms);
    else if (wanted == "yolo_resize") kernel = adapt(yolo_resize);
    else return false;
    parameters = given;
    blockDim = {threads, 1};
    std::mt19937 random(seed);
    static const std::unique_ptr<Thread[]> pool(new Thread[1024]);
    for (unsigned block : shuffled(blocks_x * blocks_y, random)) {
        blockIdx = {block % blocks_x, block / blocks_x};
        std::memset(__start_shared_memory, 0x5a, __stop_shared_memory - __start_shared_memory);
        if (!run_block(pool.get(), random)) return false;
    }
    return true;
}
