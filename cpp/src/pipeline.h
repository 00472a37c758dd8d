// Upload, resize, engine and download as one CUDA graph: the twin of runtime/pipeline.py.
#pragma once

#include <list>
#include <map>

#include "engine.h"
#include "gpu.h"

namespace yolo_deploy::detail {

// The upload holds thresholds, frame geometry and pixels, so no graph depends on them.
class Pipeline final : public Runner {
public:
    explicit Pipeline(const Engine& engine);
    ~Pipeline() override;

    Tables run(const Image* images, int count, const ThresholdValues& thresholds) override;

    // The JSON in the engine's labels output.
    std::string read_labels();

private:
    struct Recording {
        int batch;
        std::size_t upload_bytes;
        Graph graph;  // Null where the engine cannot be captured.
    };

    // All that must be freed while the engine's GPU is current.
    struct Resources {
        Stream stream;
        Event image_ready;
        Mirror staging, results;
        DeviceBytes input, scratch, labels;
        // One for each batch size, since a change of shape spoils the graphs captured before it.
        // They never run at once, so they share the scratch memory.
        std::map<int, std::unique_ptr<nvinfer1::IExecutionContext>> contexts;
        std::list<Recording> recordings;  // The most recently used first.
    };

    std::size_t stage(const Image* images, int count, const ThresholdValues& thresholds);
    void wait_for(const Image& image);
    void launch(int batch, std::size_t upload_bytes);
    void enqueue(int batch, std::size_t upload_bytes);
    nvinfer1::IExecutionContext& bound_context(int batch);
    void synchronize();

    const Engine& engine_;
    std::array<std::size_t, 3> thresholds_at_{};
    std::size_t frames_at_ = 0, pixels_at_ = 0;
    std::array<std::size_t, 4> tables_at_{};
    std::unique_ptr<Resources> gpu_;
};

}  // namespace yolo_deploy::detail
