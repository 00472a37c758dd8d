// Image files as upright 8-bit BGR: the twin of yolo_deploy/media/images.py.
#pragma once

#include <filesystem>
#include <opencv2/core/mat.hpp>

cv::Mat read_image(const std::filesystem::path& path);
