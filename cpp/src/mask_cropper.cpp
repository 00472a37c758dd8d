#include "mask_cropper.h"

#include "launch.h"
#include "preprocessing.h"

namespace yolo_deploy::detail {

MaskCropper::MaskCropper(const Spec& spec, int batch, cudaStream_t stream)
    : spec_(spec),
      batch_(batch),
      stream_(stream),
      values_(std::size_t{1} * spec.task_options.coefficients * spec.prototype_height() *
              spec.prototype_width()),
      prototypes_(allocate(sizeof(float) * batch * values_)),
      targets_(allocate(sizeof(MaskTarget) * batch)),
      starts_(allocate(sizeof(int) * batch * spec.rows())),
      sizes_(allocate(sizeof(int) * batch)) {
    // With this table no box has a mask, so the warm-up needs no buffer.
    check(cudaMemsetAsync(targets_.get(), 0, sizeof(MaskTarget) * batch, stream), "clear a table");
}

Output MaskCropper::windows(const Spec& spec) {
    return {kMaskWindows, DataType::int32, {spec.rows(), 4}, true};
}

MaskBuffer MaskCropper::make_buffer(BatchOutputs& outputs) const {
    MaskBuffer buffer{allocate_pinned(sizeof(MaskTarget) * batch_),
                      allocate_pinned(sizeof(float) * batch_ * values_)};
    outputs[kMaskLogits] = {buffer.logits.get(), values_};
    return buffer;
}

void MaskCropper::select(const MaskBuffer& buffer, const Image* images, int count) const {
    auto* const targets = reinterpret_cast<MaskTarget*>(buffer.targets.get());
    for (int i = 0; i < count; ++i)
        targets[i] = {reinterpret_cast<float*>(buffer.logits.get()) + i * values_,
                      window_margin({images[i], spec_}, spec_.task_options.prototype_stride),
                      spec_.rows()};
    check(cudaMemcpyAsync(targets_.get(), targets, sizeof(MaskTarget) * count,
                          cudaMemcpyHostToDevice, stream_),
          "upload the masks' table");
}

void MaskCropper::enqueue(int batch, const std::map<std::string, void*>& outputs,
                          void* windows) const {
    MaskParameters p{};
    p.counts = static_cast<int*>(outputs.at(kCountOutput));
    p.boxes = static_cast<Box*>(outputs.at(kBoxesOutput));
    p.coefficients = static_cast<float*>(outputs.at(kCoefficientsOutput));
    p.prototypes = static_cast<float*>(prototypes());
    p.targets = reinterpret_cast<MaskTarget*>(targets_.get());
    p.rows = spec_.rows();
    p.channels = spec_.task_options.coefficients;
    p.height = spec_.prototype_height();
    p.width = spec_.prototype_width();
    p.stride = spec_.task_options.prototype_stride;
    p.starts = reinterpret_cast<int*>(starts_.get());
    p.windows = static_cast<Window*>(windows);
    p.sizes = reinterpret_cast<int*>(sizes_.get());
    check(enqueue_masks(p, batch, stream_), "crop the masks");
}

}  // namespace yolo_deploy::detail
