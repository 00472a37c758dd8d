// Launches the decode, NMS, mask and resize kernels, for the C++ plugins and the C++ pipeline.
#pragma once

#include <cuda_runtime_api.h>

#include "parameters.h"

namespace yolo_deploy {

// `workspace` must hold decode_workspace_bytes(p.batch). It becomes p.keys and p.key_counts.
cudaError_t enqueue_decode(DecodeParameters p, void* workspace, cudaStream_t stream);
// For rotated boxes, p.survives must hold a byte for each candidate row of each image.
cudaError_t enqueue_nms(const NmsParameters& p, int batch, cudaStream_t stream);
// p.starts must hold an int for each row of each image.
cudaError_t enqueue_masks(const MaskParameters& p, int batch, cudaStream_t stream);
cudaError_t enqueue_resize(const ResizeParameters& p, int batch, cudaStream_t stream);

}  // namespace yolo_deploy
