// Runs the CUDA kernels' real source on the CPU, for the simulated driver.
#pragma once

#include <cstddef>
#include <string>

namespace simulation {

struct Kernel {
    void (*run_thread)(const void* parameters);
    std::size_t parameter_bytes;
};

// Returns null if the sources have no such kernel.
const Kernel* find_kernel(const std::string& name);

// Returns false if a block's threads did not all reach the same barrier, which hangs a GPU or
// corrupts its results. Only one kernel may run at a time.
bool run_kernel(const Kernel& kernel, unsigned blocks_x, unsigned blocks_y, unsigned threads,
                const void* parameters);

}  // namespace simulation
