// Upload, resize, network and download on a GPU: the twin of yolo_deploy/backends/cuda/pipeline.py.
//
// The network with its decode and NMS is one CUDA graph, which reads and writes fixed addresses.
// The steps around it use one of two sets of buffers in turn, so that a list's next batch can be
// staged and uploaded while the one before it runs.
#pragma once

#include <map>

#include "gpu.h"
#include "network.h"

namespace yolo_deploy::detail {

// Device memory for a batch of the artifact's inputs and outputs.
struct Bindings {
    float* input;
    std::array<float*, 3> thresholds;
    std::array<void*, 4> outputs;
};

// What runs from those inputs to those outputs. It is made and destroyed with its GPU current.
class GpuModel {
public:
    virtual ~GpuModel() = default;
    virtual void enqueue(int batch, const Bindings& bindings, cudaStream_t stream) = 0;
    // It is asked after one plain run at that batch size.
    virtual bool is_capturable(int batch, cudaStream_t stream) = 0;
};

class Pipeline final : public Runner {
public:
    // The GPU must be current. Every graph is recorded here: during a capture, CUDA refuses to let
    // any other thread of the application synchronise the device.
    Pipeline(const Spec& spec, int batch, int device, std::unique_ptr<GpuModel> model);
    ~Pipeline() override;

    void run(const std::vector<Image>& images, const ThresholdValues& thresholds,
             const ReadTables& read) override;

private:
    struct Buffers {
        Mirror staging;
        PinnedBytes results;
        Event done;
    };

    // All that must be freed while the GPU is current.
    struct Resources {
        ~Resources() { drain(); }
        void drain() const noexcept;

        Stream stream, uploads;
        Event other_stream_ready;
        DeviceBytes input, results;
        Mirror thresholds;
        std::array<Buffers, 2> buffers;
        std::unique_ptr<GpuModel> model;
        std::map<int, Graph> graphs;
    };

    void record(int batch);
    void set_thresholds(const ThresholdValues& values);
    void start(const Image* images, int count, Buffers& buffers);
    void wait_for(cudaStream_t other);
    Tables finish(const Buffers& buffers) const;

    const Spec& spec_;
    const int batch_, device_;
    std::array<std::size_t, 4> tables_at_{};
    std::size_t table_bytes_ = 0;
    Bindings bindings_{};
    std::optional<ThresholdValues> thresholds_;  // Those that the GPU has.
    std::unique_ptr<Resources> gpu_;
};

}  // namespace yolo_deploy::detail
