// Reads what `yolo-deploy export` stores in an ONNX file's metadata.
#pragma once

#include <string>

#include "spec.h"

namespace yolo_deploy::detail {

// Returns the spec of the ONNX file in `content`. If the file also stores a graph that is tuned for
// the CPU, it edits `content` so that ONNX Runtime loads that graph.
Spec prepare_for_cpu(std::string& content, const std::string& source);

}  // namespace yolo_deploy::detail
