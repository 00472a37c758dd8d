// Keeps the kernels that TensorRT-RTX has compiled for an engine on disk, for the next process.
// A cache that is damaged or cannot be written only makes the next start slower.
#pragma once

#include <NvInferRuntime.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>

#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

class RtxCache {
public:
    RtxCache(nvinfer1::IRuntimeConfig& config, const std::string& plan, int device)
        : cache_(config.createRuntimeCache()) {
        const char *base = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
        if (!cache_ || !((base && *base) || home)) return;
        path_ = base && *base ? std::string{base} : std::string{home} + "/.cache";
        path_ /= "yolo-deploy/rtx-kernels/" + std::to_string(std::hash<std::string>{}(plan)) +
                 "-" + std::to_string(device);
        std::ifstream file{path_, std::ios::binary};
        const std::string stored{std::istreambuf_iterator<char>{file}, {}};
        // TensorRT ignores a cache that is damaged, or is from another driver or GPU.
        if (!stored.empty()) cache_->deserialize(stored.data(), stored.size());
        config.setRuntimeCache(*cache_);
    }

    void save() const {
        if (path_.empty()) return;
        const std::unique_ptr<nvinfer1::IHostMemory> content{cache_->serialize()};
        std::error_code ignored;
        if (std::filesystem::create_directories(path_.parent_path(), ignored))
            std::filesystem::permissions(path_.parent_path(), std::filesystem::perms::owner_all,
                                         ignored);
        const std::string partial = path_.string() + "." + std::to_string(getpid());
        std::ofstream file{partial, std::ios::binary};
        if (content) file.write(static_cast<const char*>(content->data()), content->size());
        file.close();
        if (content && file) std::filesystem::rename(partial, path_, ignored);
        std::filesystem::remove(partial, ignored);
    }

private:
    std::unique_ptr<nvinfer1::IRuntimeCache> cache_;
    std::filesystem::path path_;
};

}  // namespace yolo_deploy::detail
