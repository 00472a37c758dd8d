// The real kernel sources, run on the CPU.
#pragma once

#include <cstddef>
#include <string>

namespace simulation {

struct Kernel {
    void (*run_thread)(const void* parameters);
    std::size_t parameter_bytes;
};

// Null if the sources have no such kernel.
const Kernel* find_kernel(const std::string& name);

// False if a block's threads did not all reach the same barrier, which hangs or corrupts on a GPU.
// Only one kernel may run at a time.
bool run_kernel(const Kernel& kernel, unsigned blocks_x, unsigned blocks_y, unsigned threads,
                const void* parameters);

}  // namespace simulation
