#include "launch.h"

// One translation unit, as under NVRTC, so nothing needs device linking.
#include "decode.cu"
#include "nms.cu"
#include "resize.cu"

namespace yolo_deploy {
namespace {

// Unlike <<<>>>, this returns its own error and not one that the host application left behind.
template <class Parameters>
cudaError_t launch(void (*kernel)(Parameters), dim3 blocks, int threads, Parameters p,
                   cudaStream_t stream) {
    void* arguments[] = {&p};
    return cudaLaunchKernel(kernel, blocks, dim3(threads), arguments, 0, stream);
}

int tiles(int count) { return (count - 1) / kTileThreads + 1; }

}  // namespace

cudaError_t enqueue_decode(DecodeParameters p, void* workspace, cudaStream_t stream) {
    p.keys = static_cast<Key*>(workspace);
    p.key_counts = reinterpret_cast<int*>(p.keys + 1LL * kKeyCapacity * p.batch);
    if (const auto error = launch(yolo_clear, dim3(1), 32, p, stream)) return error;
    const dim3 blocks(tiles(p.slot_count), p.batch);
    if (const auto error = launch(yolo_collect, blocks, kTileThreads, p, stream)) return error;
    return launch(yolo_select, dim3(p.batch), kImageThreads, p, stream);
}

cudaError_t enqueue_nms(const NmsParameters& p, int batch, cudaStream_t stream) {
    return launch(yolo_nms, dim3(batch), kImageThreads, p, stream);
}

cudaError_t enqueue_resize(const ResizeParameters& p, int batch, cudaStream_t stream) {
    return launch(yolo_resize, dim3(tiles(p.width * p.height), batch), kTileThreads, p, stream);
}

}  // namespace yolo_deploy
