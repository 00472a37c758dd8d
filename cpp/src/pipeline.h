// Runs batches on a GPU: upload, resize, inference and download. The Python version is
// yolo_deploy/backends/cuda/pipeline.py.
//
// The network, with its decode, NMS and any cropping of masks, is one CUDA graph, which reads and
// writes fixed addresses. The steps around it use one of two sets of buffers in turn, so that a
// list's next batch can be staged and uploaded while the one before it runs.
#pragma once

#include <map>

#include "gpu.h"
#include "mask_cropper.h"
#include "network.h"

namespace yolo_deploy::detail {

// The device addresses of a batch's inputs and outputs.
struct Bindings {
    float* input;
    std::array<float*, 3> thresholds;  // They are in the order of kThresholdInputs.
    std::map<std::string, void*> outputs;
};

// The work that computes the outputs from the inputs, such as a TensorRT engine. It is made and
// destroyed with its GPU current.
class GpuModel {
public:
    virtual ~GpuModel() = default;
    virtual void enqueue(int batch, const Bindings& bindings, cudaStream_t stream) = 0;
    // Returns whether a CUDA graph can capture enqueue(). It is called after one run at that size.
    virtual bool is_capturable(int batch, cudaStream_t stream) = 0;
};

class Pipeline final : public Runner {
public:
    // The GPU must be current. Every graph is recorded here: during a capture, CUDA refuses to let
    // any other thread of the application synchronise the device.
    Pipeline(const Spec& spec, int batch, int device, std::unique_ptr<GpuModel> model);
    ~Pipeline() override;

    void run(const std::vector<Image>& images, const ThresholdValues& thresholds,
             const OnBatch& on_batch) override;

private:
    struct Buffers {
        MirroredBuffer staging;
        PinnedBytes results;
        MaskBuffer masks;
        BatchOutputs outputs;  // They point into `results` and `masks`.
        Event done;
    };

    // These must be freed while the GPU is current.
    struct Resources {
        ~Resources() { drain(); }
        void drain() const noexcept;

        Stream stream, uploads;
        Event other_stream_ready;
        DeviceBytes input, results;
        MirroredBuffer thresholds;
        std::array<Buffers, 2> buffers;
        std::unique_ptr<GpuModel> model;
        std::optional<MaskCropper> masks;
        std::map<int, Graph> graphs;
    };

    void allocate_outputs();
    void enqueue(int batch);
    void record(int batch);
    void set_thresholds(const ThresholdValues& values);
    void start(const Image* images, int count, Buffers& buffers);
    void wait_for(cudaStream_t other);
    const BatchOutputs& finish(const Buffers& buffers) const;

    const Spec& spec_;
    const int batch_, device_;
    std::size_t output_bytes_ = 0;  // The outputs share one buffer, so one copy downloads them.
    Bindings bindings_{};
    void* mask_windows_ = nullptr;  // They lie in that buffer, but the model does not write them.
    std::optional<ThresholdValues> thresholds_;  // The values that were last uploaded.
    std::unique_ptr<Resources> gpu_;
};

}  // namespace yolo_deploy::detail
