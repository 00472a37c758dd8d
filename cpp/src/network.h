// The interface between the public Model and Detector and a back end: ONNX Runtime or TensorRT.
#pragma once

#include <functional>
#include <map>

#include "spec.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

// One output of a batch, in host memory that the runner owns.
struct OutputView {
    const void* data;
    std::size_t values;  // The number of values for each image.

    template <class Value>
    const Value* of_image(int index) const {
        return static_cast<const Value*>(data) + index * values;
    }
};

// A GPU returns these in place of the prototypes. See MaskParameters in plugins/parameters.h.
constexpr const char *kMaskWindows = "mask_windows", *kMaskLogits = "mask_logits";

// Each output that the spec lists, by name.
using BatchOutputs = std::map<std::string, OutputView>;

// A callback that gets each batch's outputs and its number of images. The outputs are valid only
// until it returns.
using OnBatch = std::function<void(const BatchOutputs&, int count)>;

// The buffers with which one thread at a time runs a Network. The Network must outlive it.
class Runner {
public:
    virtual ~Runner() = default;
    // Runs any number of images, which must have come from validate_image().
    virtual void run(const std::vector<Image>& images, const ThresholdValues& thresholds,
                     const OnBatch& on_batch) = 0;
};

// A model that a back end has loaded. Threads share it.
class Network {
public:
    virtual ~Network() = default;
    // Several threads may call this at once.
    virtual std::unique_ptr<Runner> make_runner() const = 0;

    std::string source;  // The file's name, for error messages.
    Spec spec;
    int batch = 1;
    bool on_gpu = false, fixed_thresholds = false;
};

// Each of these is defined only in a build that found its SDK.
std::shared_ptr<Network> open_onnx(std::string content, const std::string& source,
                                   const ModelOptions& options);
std::shared_ptr<Network> open_engine(const std::string& plan, const std::string& source,
                                     const ModelOptions& options);

}  // namespace yolo_deploy::detail
