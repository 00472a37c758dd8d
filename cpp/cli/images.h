// Image files as upright 8-bit BGR: the twin of yolo_deploy/io/images/reading.py.
#pragma once

#include <filesystem>
#include <opencv2/core/mat.hpp>

// Of a file with several frames it returns the first, and says so on standard error.
cv::Mat read_image(const std::filesystem::path& path);
