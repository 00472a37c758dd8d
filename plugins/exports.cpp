// The entry points of libyolo_deploy_plugins.so. The library registers its plugins when it is
// opened, and also offers them to TensorRT's own library loader.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "plugins.h"
#include "settings.h"

#define YOLO_DEPLOY_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// Returns the plugin registry of the TensorRT version that these headers describe, or null. Another
// major version's registry is laid out differently.
nvinfer1::IPluginRegistry* find_registry() {
#ifdef TRT_MAJOR_RTX
    const char* stem = "libtensorrt_rtx";
#else
    const char* stem = "libnvinfer";
#endif
    char name[64];
    std::snprintf(name, sizeof name, "%s.so.%d", stem, NV_TENSORRT_MAJOR);
    // A preloaded library starts before its host has loaded TensorRT.
    const char* preloaded = std::getenv("LD_PRELOAD");
    const bool is_early = preloaded && std::strstr(preloaded, "libyolo_deploy_plugins");
    void* tensorrt = dlopen(name, RTLD_LAZY | (is_early ? 0 : RTLD_NOLOAD));
    void* get = tensorrt ? dlsym(tensorrt, "getPluginRegistry") : nullptr;
    return get ? reinterpret_cast<decltype(&getPluginRegistry)>(get)() : nullptr;
}

// Triton, DeepStream and LD_PRELOAD only open a library, and expect it to register itself.
class SelfRegistration {
public:
    SelfRegistration() : registry_(find_registry()) {
        for (auto* creator : yolo_deploy::plugin_creators())
            if (registry_ && registry_->registerCreator(*creator, yolo_deploy::kPluginNamespace))
                registered_.push_back(creator);
    }

    void withdraw() {
        for (auto* creator : registered_) registry_->deregisterCreator(*creator);
        registered_.clear();
    }

private:
    nvinfer1::IPluginRegistry* registry_;
    std::vector<nvinfer1::IPluginCreatorInterface*> registered_;
} self_registration;

}  // namespace

// IPluginRegistry::loadLibrary calls these two: for trtexec --dynamicPlugins, for `build`, and
// for an engine that embeds this library.
YOLO_DEPLOY_EXPORT void setLoggerFinder(nvinfer1::ILoggerFinder* finder) {
    yolo_deploy::set_plugin_logger(finder);
}

YOLO_DEPLOY_EXPORT nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
    // The caller is about to register them, and refuses a name that is taken.
    self_registration.withdraw();
    count = static_cast<int32_t>(yolo_deploy::plugin_creators().size());
    return yolo_deploy::plugin_creators().data();
}
