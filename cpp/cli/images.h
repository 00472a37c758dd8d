// Image files as upright 8-bit BGR: the twin of yolo_deploy/media/images.py.
#pragma once

#include <filesystem>
#include <opencv2/core/mat.hpp>
#include <string>
#include <vector>

// Files and folders in the order given, each folder in order of name.
std::vector<std::filesystem::path> find_images(const std::vector<std::string>& sources);

cv::Mat read_image(const std::filesystem::path& path);
