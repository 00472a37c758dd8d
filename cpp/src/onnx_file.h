#pragma once

#include <string>

#include "spec.h"

namespace yolo_deploy::detail {

// Returns an artifact's description, and puts its stored CPU form in place of its graph.
Spec prepare_for_cpu(std::string& content, const std::string& source);

}  // namespace yolo_deploy::detail
