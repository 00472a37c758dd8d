// Packs a batch into pinned memory, with all that the resize kernel needs to read it, so that one
// copy uploads it. yolo_deploy/backends/cuda/staging.py does the same in Python.
#pragma once

#include "gpu.h"
#include "preprocessing.h"

namespace yolo_deploy::detail {

// Writes a ResizeSource for each image, then each image's taps and a host image's pixels. Returns
// the number of bytes to upload. It may enlarge `staging`, so the GPU must have finished with it.
std::size_t stage_batch(const Image* images, int count, const Spec& spec, MirroredBuffer& staging);

}  // namespace yolo_deploy::detail
