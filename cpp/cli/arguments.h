// What the user typed, as options and image files.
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
    bool json = false, help = false;
};

Arguments parse_arguments(const std::vector<std::string>& words);

// As Python writes a path: with no "." parts or doubled slashes.
std::filesystem::path tidy(const std::filesystem::path& path);

bool has_image_name(const std::filesystem::path& path);

// Files and folders in the order given, each folder in order of name.
std::vector<std::filesystem::path> find_images(const std::vector<std::string>& sources);
