// Packs a batch into pinned memory, with all that the resize kernel needs to read it. The twin of
// yolo_deploy/backends/cuda/staging.py.
#pragma once

#include "fitting.h"
#include "gpu.h"

namespace yolo_deploy::detail {

// Writes a Frame for each image, then each image's taps and a host image's pixels, and returns the
// number of bytes to upload. It may enlarge `staging`, so the GPU must have finished with it.
std::size_t stage(const Image* images, int count, const Spec& spec, Mirror& staging);

}  // namespace yolo_deploy::detail
