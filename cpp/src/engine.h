// The TensorRT back end, which runs an engine on classic TensorRT or on TensorRT-RTX.
// yolo_deploy/backends/tensorrt/runner.py does the same in Python.
#pragma once

#include <NvInferRuntime.h>

#include <mutex>

#include "network.h"
#ifdef TRT_MAJOR_RTX
#include "rtx_cache.h"
#endif

namespace yolo_deploy::detail {

constexpr const char* kLabelsOutput = "labels";

// Returns an Error that adds the errors that TensorRT has logged in this thread to `what`.
Error tensorrt_failure(const std::string& what);
void forget_tensorrt_errors();

class Engine final : public Network {
public:
    Engine(const std::string& plan, const std::string& file, const ModelOptions& options);
    ~Engine() override;

    std::unique_ptr<Runner> make_runner() const override;

    // Returns a context for this batch size. The caller must give it scratch_bytes() of memory.
    std::unique_ptr<nvinfer1::IExecutionContext> make_context(int images) const;
    std::size_t scratch_bytes() const;

    const int device;
    bool has_plugins = false;
    std::size_t label_bytes = 0;  // The size of the labels output for one image, if there is one.

private:
    bool deserialize(const std::string& plan, bool allow_embedded_code);
    void read_description();
    void check_tensors();
    void read_labels();
    void release() noexcept;

    // Each of these must outlive the ones after it.
    std::unique_ptr<nvinfer1::IRuntime> runtime_;
    std::unique_ptr<nvinfer1::ICudaEngine> engine_;
#ifdef TRT_MAJOR_RTX
    std::optional<RtxCache> cache_;
    std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
    mutable std::once_flag first_runner_;
#endif
    mutable std::mutex making_context_;
};

}  // namespace yolo_deploy::detail
