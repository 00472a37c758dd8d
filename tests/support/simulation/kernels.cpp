// Each thread of a block is a coroutine that yields at __syncthreads(). Blocks, and threads between
// barriers, run in a seeded random order that changes with each launch, so that a missing barrier
// or a reliance on the order of atomics changes the result.
#include "kernels.h"

#include <setjmp.h>
#include <ucontext.h>

#include <map>
#include <numeric>
#include <random>
#include <vector>

// All shared variables lie in one section, which is filled with garbage before each block runs.
#define __shared__ static __attribute__((section("shared_memory")))
#include "intrinsics.h"

extern "C" char __start_shared_memory[], __stop_shared_memory[];

// Inside this namespace their shared variables have internal linkage, so they can share a section.
namespace {
#include "decode.cu"
#include "gather.cu"
#include "masks.cu"
#include "nms.cu"
#include "resize.cu"
#include "rotated_nms.cu"
}  // namespace

namespace simulation {

Index threadIdx, blockIdx, blockDim;

namespace {

constexpr int kFinished = -1, kMaxThreads = 1024;

struct Thread {
    jmp_buf resume_point;
    int barrier_line;
    char stack[32 << 10];
};

Thread threads[kMaxThreads];
jmp_buf scheduler;
bool vote_so_far, last_vote;
const Kernel* running_kernel;
const void* running_parameters;
std::mt19937 random_order;

// swapcontext would make a system call at each switch, and be ten times as slow.
void switch_to(jmp_buf to, jmp_buf from) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

void serve_kernels() {
    for (;;) {
        wait_at_barrier(kFinished, false);
        running_kernel->run_thread(running_parameters);
    }
}

void start_thread(unsigned index) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {threads[index].stack, 0, sizeof threads[index].stack};
    makecontext(&context, serve_kernels, 0);
    threadIdx.x = index;
    if (!_setjmp(scheduler)) setcontext(&context);
}

std::vector<unsigned> shuffled(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_order);
    return order;
}

bool run_block() {
    std::memset(__start_shared_memory, 0x5a, __stop_shared_memory - __start_shared_memory);
    do {
        last_vote = vote_so_far;
        vote_so_far = false;
        for (const unsigned index : shuffled(blockDim.x)) {
            threadIdx.x = index;
            switch_to(threads[index].resume_point, scheduler);
        }
        for (unsigned index = 1; index < blockDim.x; ++index)
            if (threads[index].barrier_line != threads[0].barrier_line) return false;
    } while (threads[0].barrier_line != kFinished);
    return true;
}

template <class Parameters, void (*kKernel)(Parameters)>
constexpr Kernel kernel_of{[](const void* p) { kKernel(*static_cast<const Parameters*>(p)); },
                           sizeof(Parameters)};

}  // namespace

bool wait_at_barrier(int line, bool vote) {
    Thread& thread = threads[threadIdx.x];
    thread.barrier_line = line;
    vote_so_far |= vote;
    switch_to(scheduler, thread.resume_point);
    return last_vote;
}

const Kernel* find_kernel(const std::string& name) {
    using namespace yolo_deploy;
    static const std::map<std::string, Kernel> kernels{
        {"yolo_clear", kernel_of<DecodeParameters, yolo_clear>},
        {"yolo_collect", kernel_of<DecodeParameters, yolo_collect>},
        {"yolo_rescan", kernel_of<DecodeParameters, yolo_rescan>},
        {"yolo_select", kernel_of<DecodeParameters, yolo_select>},
        {"yolo_sort", kernel_of<DecodeParameters, yolo_sort>},
        {"yolo_nms", kernel_of<NmsParameters, yolo_nms>},
        {"yolo_suppress", kernel_of<NmsParameters, yolo_suppress>},
        {"yolo_keep", kernel_of<NmsParameters, yolo_keep>},
        {"yolo_gather", kernel_of<GatherParameters, yolo_gather>},
        {"yolo_windows", kernel_of<MaskParameters, yolo_windows>},
        {"yolo_masks", kernel_of<MaskParameters, yolo_masks>},
        {"yolo_resize", kernel_of<ResizeParameters, yolo_resize>}};
    const auto found = kernels.find(name);
    return found == kernels.end() ? nullptr : &found->second;
}

bool run_kernel(const Kernel& kernel, unsigned blocks_x, unsigned blocks_y, unsigned thread_count,
                const void* parameters) {
    // A thread that has never run, or that a failed launch left at a barrier, starts afresh.
    for (unsigned index = 0; index < thread_count; ++index)
        if (threads[index].barrier_line != kFinished) start_thread(index);
    running_kernel = &kernel;
    running_parameters = parameters;
    blockDim = {thread_count, 1};
    for (const unsigned block : shuffled(blocks_x * blocks_y)) {
        blockIdx = {block % blocks_x, block / blocks_x};
        if (!run_block()) return false;
    }
    return true;
}

}  // namespace simulation
