#include "pipeline.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "fitting.h"
#include "launch.h"

namespace yolo_deploy::detail {
namespace {

constexpr std::size_t kAlignment = 256;  // TensorRT's requirement for every tensor.
constexpr std::size_t kMaxGraphs = 64;

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Where a part of this size starts. `end` moves past it.
std::size_t reserve(std::size_t& end, std::size_t size) {
    return std::exchange(end, end + round_up(size, kAlignment));
}

// A graph's copy has a fixed size. Rounding up by 1/8 at most lets near sizes share one.
std::size_t upload_size(std::size_t size) {
    std::size_t unit = 1;
    while (size / unit >= 16) unit *= 2;
    return round_up(size, unit);
}

std::size_t packed_bytes(const Image& image) {
    if (image.memory == Memory::device) return 0;
    const std::size_t plane = row_bytes(image) * image.height;
    return image.chroma ? plane + plane / 2 : plane;
}

// Copies a host image without its padding, and describes where the upload will put it.
Image pack(Image image, const Mirror& staging, std::size_t at) {
    const std::ptrdiff_t bytes = row_bytes(image);
    const auto copy_plane = [&](const void* plane, int rows) {
        const unsigned char* uploaded = staging.device.get() + at;
        for (int row = 0; row < rows; ++row, at += bytes)
            std::memcpy(staging.host.get() + at,
                        static_cast<const unsigned char*>(plane) + row * image.pitch, bytes);
        return uploaded;
    };
    image.pixels = copy_plane(image.pixels, image.height);
    if (image.chroma) image.chroma = copy_plane(image.chroma, image.height / 2);
    image.pitch = bytes;
    return image;
}

// A kernel that reads any other memory would end CUDA for the whole process.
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

// Only TensorRT-RTX can say beforehand.
bool is_capturable([[maybe_unused]] nvinfer1::IExecutionContext& context,
                   [[maybe_unused]] cudaStream_t stream) {
#ifdef TRT_MAJOR_RTX
    return context.isStreamCapturable(stream);
#else
    return true;
#endif
}

}  // namespace

Pipeline::Pipeline(const Engine& engine) : engine_(engine) {
    const std::size_t batch = engine.batch;
    for (auto& at : thresholds_at_) at = reserve(pixels_at_, sizeof(float) * batch);
    frames_at_ = reserve(pixels_at_, sizeof(Frame) * batch);
    std::size_t table_bytes = 0;
    for (std::size_t i = 0; i < tables_at_.size(); ++i)
        tables_at_[i] = reserve(table_bytes, 4 * batch * engine.spec.output_values()[i]);

    const OnDevice current{engine.device};
    auto gpu = std::make_unique<Resources>();
    gpu->stream = make_stream();
    gpu->image_ready = make_event();
    gpu->staging = Mirror{pixels_at_};
    gpu->results = Mirror{table_bytes};
    gpu->input = allocate(sizeof(float) * batch * engine.spec.input_values());
    gpu->scratch = allocate(std::max(engine.scratch_bytes(), kAlignment));
    if (engine.label_bytes) gpu->labels = allocate(batch * engine.label_bytes);
    gpu_ = std::move(gpu);
}

Pipeline::~Pipeline() {
    const OnDevice current{engine_.device};
    gpu_.reset();
}

Tables Pipeline::run(const Image* images, int count, const ThresholdValues& thresholds) {
    const OnDevice current{engine_.device};
    try {
        launch(count, stage(images, count, thresholds));
    } catch (...) {
        // The caller may free its images, and the next run rewrites the staging buffer.
        cudaStreamSynchronize(gpu_->stream.get());
        throw;
    }
    const auto table = [&](int index) -> const void* {
        return gpu_->results.host.get() + tables_at_[index];
    };
    return {static_cast<const int*>(table(0)), static_cast<const Box*>(table(1)),
            static_cast<const float*>(table(2)), static_cast<const int*>(table(3))};
}

std::string Pipeline::read_labels() {
    const unsigned char black = 0;
    const Image image = checked({&black, 1, 1, 0, Pixel::gray8});
    run(&image, 1, engine_.spec.thresholds);
    const OnDevice current{engine_.device};
    std::string text(engine_.label_bytes, ' ');
    check(cudaMemcpyAsync(text.data(), gpu_->labels.get(), text.size(), cudaMemcpyDeviceToHost,
                          gpu_->stream.get()),
          "download the labels");
    synchronize();
    return text;
}

// Fills the pinned buffer, and returns how much of it to upload.
std::size_t Pipeline::stage(const Image* images, int count, const ThresholdValues& thresholds) {
    std::size_t end = pixels_at_;
    for (int i = 0; i < count; ++i) end += packed_bytes(images[i]);
    const std::size_t size = upload_size(end);
    if (size > gpu_->staging.size) {
        // Allocated first, so that a frame too large for memory leaves a working pipeline.
        Mirror larger{size};
        gpu_->recordings.clear();
        gpu_->staging = std::move(larger);
    }
    unsigned char* host = gpu_->staging.host.get();
    for (std::size_t i = 0; i < thresholds.size(); ++i)
        std::fill_n(reinterpret_cast<float*>(host + thresholds_at_[i]), count, thresholds[i]);
    std::size_t at = pixels_at_;
    for (int i = 0; i < count; at += packed_bytes(images[i++])) {
        const bool on_device = images[i].memory == Memory::device;
        if (on_device) wait_for(images[i]);
        const Image image = on_device ? images[i] : pack(images[i], gpu_->staging, at);
        reinterpret_cast<Frame*>(host + frames_at_)[i] = describe_frame(image, engine_.spec);
    }
    return size;
}

void Pipeline::wait_for(const Image& image) {
    require_readable(image.pixels, engine_.device);
    if (image.chroma) require_readable(image.chroma, engine_.device);
    const cudaEvent_t ready = gpu_->image_ready.get();
    check(cudaEventRecord(ready, static_cast<cudaStream_t>(image.stream)), "use an image's stream");
    check(cudaStreamWaitEvent(gpu_->stream.get(), ready, 0), "wait for an image's stream");
}

void Pipeline::launch(int batch, std::size_t upload_bytes) {
    auto& recordings = gpu_->recordings;
    const auto known = std::find_if(recordings.begin(), recordings.end(), [&](const auto& made) {
        return made.batch == batch && made.upload_bytes == upload_bytes;
    });
    const bool is_new = known == recordings.end();
    if (!is_new) recordings.splice(recordings.begin(), recordings, known);
    // A plain run comes first: loading kernels and allocating cannot happen during a capture.
    if (is_new || !known->graph)
        enqueue(batch, upload_bytes);
    else
        check(cudaGraphLaunch(known->graph.get(), gpu_->stream.get()), "launch the graph");
    synchronize();

    // Without plugins, NMS is a loop whose length the host must read from the GPU.
    if (!is_new || !engine_.has_plugins) return;
    Graph graph;
    if (is_capturable(*gpu_->contexts[batch], gpu_->stream.get()))
        graph = capture(gpu_->stream.get(), [&] { enqueue(batch, upload_bytes); });
    if (!graph) forget_tensorrt_errors();
    recordings.push_front({batch, upload_bytes, std::move(graph)});
    if (recordings.size() > kMaxGraphs) recordings.pop_back();
}

void Pipeline::enqueue(int batch, std::size_t upload_bytes) {
    const Spec& spec = engine_.spec;
    const Mirror &staging = gpu_->staging, &results = gpu_->results;
    const cudaStream_t stream = gpu_->stream.get();
    nvinfer1::IExecutionContext& context = bound_context(batch);
    check(cudaMemcpyAsync(staging.device.get(), staging.host.get(), upload_bytes,
                          cudaMemcpyHostToDevice, stream),
          "upload the images");
    const ResizeParameters resize{reinterpret_cast<Frame*>(staging.device.get() + frames_at_),
                                  reinterpret_cast<float*>(gpu_->input.get()),
                                  spec.width,
                                  spec.height,
                                  spec.channels(),
                                  spec.color == Color::bgr,
                                  spec.pixel_scale,
                                  spec.pad_value};
    check(enqueue_resize(resize, batch, stream), "resize the images");
    if (!context.enqueueV3(stream))
        throw tensorrt_failure("TensorRT could not run " + engine_.source + ".");
    check(cudaMemcpyAsync(results.host.get(), results.device.get(), results.size,
                          cudaMemcpyDeviceToHost, stream),
          "download the boxes");
}

// Bound each time, because the thresholds move when the staging buffer grows.
nvinfer1::IExecutionContext& Pipeline::bound_context(int batch) {
    auto& context = gpu_->contexts[batch];
    if (!context) {
        context = engine_.make_context(batch);
        context->setDeviceMemoryV2(gpu_->scratch.get(), engine_.scratch_bytes());
    }
    const auto bind = [&](const char* name, void* address) {
        if (!context->setTensorAddress(name, address))
            throw tensorrt_failure("TensorRT could not bind " + std::string{name} + ".");
    };
    bind(kInput, gpu_->input.get());
    for (std::size_t i = 0; i < kThresholdInputs.size() && !engine_.fixed_thresholds; ++i)
        bind(kThresholdInputs[i], gpu_->staging.device.get() + thresholds_at_[i]);
    for (std::size_t i = 0; i < kOutputs.size(); ++i)
        bind(kOutputs[i], gpu_->results.device.get() + tables_at_[i]);
    if (gpu_->labels) bind(kLabelsOutput, gpu_->labels.get());
    return *context;
}

void Pipeline::synchronize() {
    check(cudaStreamSynchronize(gpu_->stream.get()), "finish running the engine");
}

}  // namespace yolo_deploy::detail
