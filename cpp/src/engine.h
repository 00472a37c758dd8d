// An engine on classic TensorRT or TensorRT-RTX: the twin of yolo_deploy/backends/tensorrt/runner.py.
#pragma once

#include <NvInferRuntime.h>

#include <mutex>

#include "network.h"
#ifdef TRT_MAJOR_RTX
#include "rtx_cache.h"
#endif

namespace yolo_deploy::detail {

constexpr const char* kLabelsOutput = "labels";

// An Error with what TensorRT has lately logged in this thread.
Error tensorrt_failure(const std::string& what);
void forget_tensorrt_errors();

class Engine final : public Network {
public:
    Engine(const std::string& plan, const std::string& file, const ModelOptions& options);
    ~Engine() override;

    std::unique_ptr<Runner> make_runner() const override;

    // Its scratch memory is for the caller to give.
    std::unique_ptr<nvinfer1::IExecutionContext> make_context(int images) const;
    std::size_t scratch_bytes() const;

    const int device;
    bool has_plugins = false;
    std::size_t label_bytes = 0;  // Of a row of the labels output, where there is one.

private:
    bool deserialize(const std::string& plan, bool with_its_own_code);
    void read_description();
    void check_tensors();
    void read_labels();
    void release() noexcept;

    // In this order: each must outlive the ones after it.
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
