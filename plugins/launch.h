// The launches of decode, NMS and resize. The C++ plugins and the C++ pipeline share them.
#pragma once

#include <cuda_runtime_api.h>

#include "parameters.h"

namespace yolo_deploy {

// `workspace` holds decode_workspace_bytes(p.batch), and gives p its keys and key_counts.
cudaError_t enqueue_decode(DecodeParameters p, void* workspace, cudaStream_t stream);
cudaError_t enqueue_nms(const NmsParameters& p, int batch, cudaStream_t stream);
cudaError_t enqueue_resize(const ResizeParameters& p, int batch, cudaStream_t stream);

}  // namespace yolo_deploy
