// Parses yolo-detect's command line, and finds the image files that it names.
#pragma once

#include <yolo_deploy.hpp>

constexpr const char* kImageSuffixes =
    ".bmp, .jpeg, .jpg, .png, .ppm, .tif, .tiff, .webp, .jfif, .jpe, .gif, .avif, .pgm";

struct UsageError : yolo_deploy::Error {
    using Error::Error;
};

struct Arguments {
    std::string artifact;
    std::vector<std::string> sources;
    yolo_deploy::Thresholds thresholds;
    yolo_deploy::ModelOptions options;
    std::string device;
    std::optional<int> top;
    bool json = false, help = false;
};

Arguments parse_arguments(const std::vector<std::string>& words);

// Returns a path as Python prints it, with no "." parts or doubled slashes.
std::filesystem::path normalize_path(const std::filesystem::path& path);

bool has_image_name(const std::filesystem::path& path);

// Returns the image files in the order given. A folder's images are sorted by name.
std::vector<std::filesystem::path> find_images(const std::vector<std::string>& sources);
