// The C++ plugins, for code that links them in and registers them itself.
#pragma once

#include <NvInferRuntime.h>

#include <array>

namespace yolo_deploy {

// Returns the creators of YoloDecode and YoloNms, which live as long as the process.
const std::array<nvinfer1::IPluginCreatorInterface*, 2>& plugin_creators();

// Errors go to this finder's logger, or to standard error until there is one.
void set_plugin_logger(nvinfer1::ILoggerFinder* finder) noexcept;
void report_plugin_error(const char* plugin, const char* cause) noexcept;

}  // namespace yolo_deploy
