#pragma once

#include <string>

#include "spec.h"

namespace yolo_deploy::detail {

// Returns an artifact's description, and tunes its graph for ONNX Runtime's CPU kernels.
Spec prepare_for_cpu(std::string& content, const std::string& source);

}  // namespace yolo_deploy::detail
