#include "pipeline.h"

#include <algorithm>
#include <utility>

#include "launch.h"
#include "staging.h"

namespace yolo_deploy::detail {
namespace {

// Each batch size up to this has a CUDA graph, and so does the largest. At the sizes between, the
// GPU's work hides the cost of launching its kernels one by one.
constexpr int kSmallBatch = 8;
constexpr int kCaptureAttempts = 3;  // Another thread can spoil a capture by chance.

// TensorRT needs every tensor to start at a multiple of 256 bytes.
std::size_t aligned(std::size_t size) { return (size + 255) / 256 * 256; }

// Throws unless the GPU can read this address. A kernel that reads any other memory would break
// CUDA for the whole process.
void require_readable(const void* address, int device) {
    cudaPointerAttributes found{};
    check(cudaPointerGetAttributes(&found, address), "examine a device image");
    if (found.type == cudaMemoryTypeUnregistered)
        throw Error("an image is marked Memory::device but is not in CUDA's memory. Mark it "
                    "Memory::host.");
    if (found.type == cudaMemoryTypeDevice && found.device != device)
        throw Error("an image is on GPU " + std::to_string(found.device) + " and the model is on " +
                    std::to_string(device) + ". Open the model with that `device`.");
}

}  // namespace

Pipeline::Pipeline(const Spec& spec, int batch, int device, std::unique_ptr<GpuModel> model)
    : spec_(spec), batch_(batch), device_(device), gpu_(std::make_unique<Resources>()) {
    gpu_->model = std::move(model);
    gpu_->stream = make_stream();
    gpu_->uploads = make_stream();
    gpu_->other_stream_ready = make_event();
    allocate_outputs();
    const std::size_t input_bytes = sizeof(float) * batch * spec.input_values();
    const std::size_t column_bytes = aligned(sizeof(float) * batch);
    gpu_->input = allocate(input_bytes);
    gpu_->thresholds = MirroredBuffer{bindings_.thresholds.size() * column_bytes};
    bindings_.input = reinterpret_cast<float*>(gpu_->input.get());
    for (std::size_t i = 0; i < bindings_.thresholds.size(); ++i)
        bindings_.thresholds[i] =
            reinterpret_cast<float*>(gpu_->thresholds.device.get() + i * column_bytes);

    check(cudaMemsetAsync(bindings_.input, 0, input_bytes, gpu_->stream.get()), "clear the input");
    set_thresholds(spec.thresholds);
    for (int size = 1; size <= batch; ++size)
        if (size <= kSmallBatch || size == batch) record(size);
}

Pipeline::~Pipeline() {
    const OnDevice current{device_};
    gpu_.reset();
}

void Pipeline::Resources::drain() const noexcept {
    if (uploads) cudaStreamSynchronize(uploads.get());
    if (stream) cudaStreamSynchronize(stream.get());
}

void Pipeline::allocate_outputs() {
    if (spec_.task == Task::segment) gpu_->masks.emplace(spec_, batch_, gpu_->stream.get());
    const auto is_cropped = [&](const Output& output) {
        return gpu_->masks && output.name == kPrototypesOutput;
    };
    const auto download_of = [&](const Output& output) {
        return is_cropped(output) ? MaskCropper::windows(spec_) : output;
    };
    for (const Output& output : spec_.outputs)
        output_bytes_ += aligned(download_of(output).bytes() * batch_);
    gpu_->results = allocate(output_bytes_);
    for (Buffers& buffers : gpu_->buffers) {
        buffers.results = allocate_pinned(output_bytes_);
        buffers.done = make_event();
        if (gpu_->masks) buffers.masks = gpu_->masks->make_buffer(buffers.outputs);
    }
    std::size_t offset = 0;
    for (const Output& output : spec_.outputs) {
        void*& address = bindings_.outputs[output.name] = gpu_->results.get() + offset;
        if (is_cropped(output)) mask_windows_ = std::exchange(address, gpu_->masks->prototypes());
        const Output download = download_of(output);
        for (Buffers& buffers : gpu_->buffers)
            buffers.outputs[download.name] = {buffers.results.get() + offset, download.values()};
        offset += aligned(download.bytes() * batch_);
    }
}

// Queues all the work between the resize and the download.
void Pipeline::enqueue(int batch) {
    gpu_->model->enqueue(batch, bindings_, gpu_->stream.get());
    if (gpu_->masks) gpu_->masks->enqueue(batch, bindings_.outputs, mask_windows_);
}

void Pipeline::record(int batch) {
    const cudaStream_t stream = gpu_->stream.get();
    // A plain run comes first: loading kernels and allocating cannot happen during a capture.
    enqueue(batch);
    check(cudaStreamSynchronize(stream), "run the network");
    if (!gpu_->model->is_capturable(batch, stream)) return;
    for (int attempt = 0; attempt < kCaptureAttempts && !gpu_->graphs.count(batch); ++attempt)
        if (Graph graph = capture(stream, [&] { enqueue(batch); }))
            gpu_->graphs[batch] = std::move(graph);
}

void Pipeline::run(const std::vector<Image>& images, const ThresholdValues& thresholds,
                   const OnBatch& on_batch) {
    if (images.empty()) return;
    const OnDevice current{device_};
    const std::size_t batches = (images.size() - 1) / batch_ + 1;
    const auto size_of = [&](std::size_t index) {
        return static_cast<int>(std::min<std::size_t>(batch_, images.size() - index * batch_));
    };
    try {
        set_thresholds(thresholds);
        for (std::size_t next = 0; next <= batches; ++next) {
            if (next < batches)
                start(&images[next * batch_], size_of(next), gpu_->buffers[next % 2]);
            if (next > 0) on_batch(finish(gpu_->buffers[(next - 1) % 2]), size_of(next - 1));
        }
    } catch (...) {
        gpu_->drain();  // The caller may free its images, and the next run rewrites the buffers.
        throw;
    }
}

// Nothing is in flight between runs, so the pinned memory is free to be written.
void Pipeline::set_thresholds(const ThresholdValues& values) {
    if (thresholds_ == values) return;
    thresholds_.reset();
    const MirroredBuffer& mirror = gpu_->thresholds;
    const std::size_t column_bytes = mirror.size / values.size();
    for (std::size_t i = 0; i < values.size(); ++i)
        std::fill_n(reinterpret_cast<float*>(mirror.host.get() + i * column_bytes),
                    column_bytes / sizeof(float), values[i]);
    check(cudaMemcpyAsync(mirror.device.get(), mirror.host.get(), mirror.size,
                          cudaMemcpyHostToDevice, gpu_->stream.get()),
          "upload the thresholds");
    thresholds_ = values;
}

void Pipeline::start(const Image* images, int count, Buffers& buffers) {
    const cudaStream_t stream = gpu_->stream.get();
    for (const Image* image = images; image != images + count; ++image) {
        if (image->memory != Memory::device) continue;
        require_readable(image->pixels, device_);
        if (image->chroma) require_readable(image->chroma, device_);
        wait_for(static_cast<cudaStream_t>(image->stream));
    }
    const std::size_t size = stage_batch(images, count, spec_, buffers.staging);
    check(cudaMemcpyAsync(buffers.staging.device.get(), buffers.staging.host.get(), size,
                          cudaMemcpyHostToDevice, gpu_->uploads.get()),
          "upload the images");
    if (gpu_->masks) gpu_->masks->select(buffers.masks, images, count);
    wait_for(gpu_->uploads.get());
    const ResizeParameters resize{reinterpret_cast<ResizeSource*>(buffers.staging.device.get()),
                                  bindings_.input,
                                  spec_.width,
                                  spec_.height,
                                  spec_.channels(),
                                  spec_.color == Color::bgr,
                                  spec_.pixel_scale,
                                  spec_.pad_value};
    check(enqueue_resize(resize, count, stream), "resize the images");
    if (const auto graph = gpu_->graphs.find(count); graph != gpu_->graphs.end())
        check(cudaGraphLaunch(graph->second.get(), stream), "launch the graph");
    else
        enqueue(count);
    check(cudaMemcpyAsync(buffers.results.get(), gpu_->results.get(), output_bytes_,
                          cudaMemcpyDeviceToHost, stream),
          "download the outputs");
    check(cudaEventRecord(buffers.done.get(), stream), "mark the end of a batch");
}

// Later work on our stream starts after what the other has queued. The host does not wait.
void Pipeline::wait_for(cudaStream_t other) {
    const cudaEvent_t ready = gpu_->other_stream_ready.get();
    check(cudaEventRecord(ready, other), "use an image's stream");
    check(cudaStreamWaitEvent(gpu_->stream.get(), ready, 0), "wait for an image's stream");
}

const BatchOutputs& Pipeline::finish(const Buffers& buffers) const {
    check(cudaEventSynchronize(buffers.done.get()), "finish running the network");
    return buffers.outputs;
}

}  // namespace yolo_deploy::detail
