// What Model and Detector need from whatever runs the network.
#pragma once

#include <functional>

#include "parameters.h"
#include "spec.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

// A batch's four outputs, in the runner's memory.
struct Tables {
    const int* counts;
    const Box* boxes;
    const float* scores;
    const int* classes;
};

// Takes each batch's outputs in turn, with its number of images. They last until it returns.
using ReadTables = std::function<void(const Tables&, int count)>;

// For one thread at a time. Its network outlives it.
class Runner {
public:
    virtual ~Runner() = default;
    // Any number of checked images.
    virtual void run(const std::vector<Image>& images, const ThresholdValues& thresholds,
                     const ReadTables& read) = 0;
};

class Network {
public:
    virtual ~Network() = default;
    // Safe to call from several threads.
    virtual std::unique_ptr<Runner> make_runner() const = 0;

    std::string source;  // The file's name.
    Spec spec;
    int batch = 1;
    bool on_gpu = false, fixed_thresholds = false;
};

// For a file whose graph is not the one that it describes.
inline Error ruled_out(const std::string& source, const std::string& what) {
    return Error(source + " has " + what + " that its description rules out: it is damaged, or " +
                 "another tool has changed it. Export it again.");
}

// Each is defined only where its SDK was found.
std::shared_ptr<Network> open_onnx(std::string content, const std::string& source,
                                   const ModelOptions& options);
std::shared_ptr<Network> open_engine(const std::string& plan, const std::string& source,
                                     const ModelOptions& options);

}  // namespace yolo_deploy::detail
