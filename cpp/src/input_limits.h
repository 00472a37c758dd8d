// Limits on the size of models and images, which are the same as in yolo_deploy/core/spec.py.
// Those that size the kernels' arrays are in plugins/parameters.h.
#pragma once

#include <cstdint>

#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

constexpr int kMaxSide = 8192;
constexpr int kMaxClasses = 10'000;
constexpr int kMaxLabel = 256;  // It counts characters, not bytes.
constexpr std::uint64_t kMaxImagePixels = 1 << 28;
constexpr std::uint64_t kMaxSpecBytes = 16 << 20;
// Protocol Buffers and OpenCV's decoders count bytes in an int.
constexpr std::uint64_t kMaxParsedBytes = INT32_MAX;

inline std::string with_commas(std::uint64_t number) {
    std::string text = std::to_string(number);
    for (auto at = text.size(); at > 3;) text.insert(at -= 3, ",");
    return text;
}

inline void check_limit(const std::string& owner, std::uint64_t count, const char* things,
                        std::uint64_t limit) {
    if (count > limit)
        throw Error(owner + " has " + with_commas(count) + " " + things + "; the limit is " +
                    with_commas(limit) + ".");
}

}  // namespace yolo_deploy::detail
