// Compiles the kernels with nvcc and launches them. Python does the same through NVRTC.
#include "launch.h"

// The kernels form one translation unit, as under NVRTC, so nothing needs device linking.
#include "decode.cu"
#include "masks.cu"
#include "nms.cu"
#include "resize.cu"
#include "rotated_nms.cu"

namespace yolo_deploy {
namespace {

// Unlike <<<>>>, this returns its own error and not one that the host application left behind.
template <class Parameters>
cudaError_t launch(void (*kernel)(Parameters), dim3 blocks, int threads, Parameters p,
                   cudaStream_t stream) {
    void* arguments[] = {&p};
    return cudaLaunchKernel(kernel, blocks, dim3(threads), arguments, 0, stream);
}

int tiles(int count, int size) { return (count - 1) / size + 1; }

}  // namespace

cudaError_t enqueue_decode(DecodeParameters p, void* workspace, cudaStream_t stream) {
    p.keys = static_cast<Key*>(workspace);
    p.key_counts = reinterpret_cast<int*>(p.keys + 1LL * kKeyCapacity * p.batch);
    const struct {
        void (*kernel)(DecodeParameters);
        dim3 blocks;
        int threads;
    } steps[] = {
        {yolo_clear, dim3(1), 32},
        {yolo_collect, dim3(tiles(p.prediction_count, kTilePredictions), p.batch), kTileThreads},
        {yolo_rescan, dim3(kKeyCapacity / p.candidate_rows, p.batch), kImageThreads},
        {yolo_select, dim3(p.batch), kImageThreads},
        {yolo_sort, dim3(tiles(p.candidate_rows, kTilePredictions), p.batch), kTileThreads}};
    for (const auto& step : steps)
        if (const auto error = launch(step.kernel, step.blocks, step.threads, p, stream))
            return error;
    return cudaSuccess;
}

cudaError_t enqueue_nms(const NmsParameters& p, int batch, cudaStream_t stream) {
    if (p.box_values == 4) return launch(yolo_nms, dim3(batch), kImageThreads, p, stream);
    const dim3 blocks(tiles(p.candidate_rows, kTilePredictions), batch);
    if (const auto error = launch(yolo_suppress, blocks, kTileThreads, p, stream)) return error;
    return launch(yolo_keep, dim3(batch), kImageThreads, p, stream);
}

cudaError_t enqueue_masks(const MaskParameters& p, int batch, cudaStream_t stream) {
    if (const auto error = launch(yolo_windows, dim3(batch), kImageThreads, p, stream))
        return error;
    return launch(yolo_masks, dim3(kMaskBlocks, batch), kTileThreads, p, stream);
}

cudaError_t enqueue_resize(const ResizeParameters& p, int batch, cudaStream_t stream) {
    const dim3 blocks(tiles(p.width * p.height, kTileThreads), batch);
    return launch(yolo_resize, blocks, kTileThreads, p, stream);
}

}  // namespace yolo_deploy
