// Reads whole files, for both the library and yolo-detect.
#pragma once

#include <cerrno>
#include <fstream>

#include "input_limits.h"

namespace yolo_deploy::detail {

inline std::string lower_suffix(const std::filesystem::path& path) {
    std::string suffix = path.extension().string();
    for (char& letter : suffix)
        if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    return suffix;
}

inline Error unreadable(const std::filesystem::path& path, std::error_code cause) {
    return Error(path.string() + " cannot be read: " + cause.message() + ". Check the path.");
}

inline std::string read_file(const std::filesystem::path& path, std::uint64_t max_bytes) {
    std::error_code error;
    // A pipe's size is known only at its end.
    const auto size =
        std::filesystem::is_fifo(path, error) ? 0 : std::filesystem::file_size(path, error);
    if (error) throw unreadable(path, error);
    check_limit(path.string(), size, "bytes", max_bytes);
    std::string content;
    content.reserve(size);
    std::ifstream file{path, std::ios::binary};
    for (char block[16384]; file.read(block, sizeof block).gcount();) {
        check_limit(path.string(), content.size() + file.gcount(), "bytes or more", max_bytes);
        content.append(block, file.gcount());
    }
    if (!file.eof()) throw unreadable(path, {errno, std::generic_category()});
    if (content.empty()) throw Error(path.string() + " is empty. Copy or make it again.");
    return content;
}

}  // namespace yolo_deploy::detail
