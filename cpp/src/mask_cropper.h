// Brings a segmentation model's masks to the host as crops, in place of its prototypes. The Python
// version is yolo_deploy/backends/cuda/masks.py.
//
// The kernels run in the pipeline's CUDA graph, whose parameters are fixed. What changes between
// batches, such as the pinned memory to write to, is in a table that is uploaded before each one.
#pragma once

#include "gpu.h"
#include "network.h"
#include "parameters.h"

namespace yolo_deploy::detail {

// The pinned memory of one batch.
struct MaskBuffer {
    PinnedBytes targets, logits;
};

// The kernels of plugins/masks.cu, with their device memory.
class MaskCropper {
public:
    MaskCropper(const Spec& spec, int batch, cudaStream_t stream);

    // The pipeline downloads this output in place of the prototypes.
    static Output windows(const Spec& spec);
    void* prototypes() const { return prototypes_.get(); }

    // Returns a buffer, and adds the logits that it will receive to `outputs`.
    MaskBuffer make_buffer(BatchOutputs& outputs) const;
    // Queues the upload that makes the next run of the kernels write to this buffer.
    void select(const MaskBuffer& buffer, const Image* images, int count) const;
    // Queues the kernels, given the device address of each of the model's outputs.
    void enqueue(int batch, const std::map<std::string, void*>& outputs, void* windows) const;

private:
    const Spec& spec_;
    const int batch_;
    const cudaStream_t stream_;
    const std::size_t values_;  // The size of one image's prototypes.
    const DeviceBytes prototypes_, targets_, starts_, sizes_;
};

}  // namespace yolo_deploy::detail
