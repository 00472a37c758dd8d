// Reads image files as upright 8-bit BGR, as yolo_deploy/io/images/reading.py does.
#pragma once

#include <filesystem>
#include <opencv2/core/mat.hpp>

// If a file has several frames, it returns the first and says so on standard error.
cv::Mat read_image(const std::filesystem::path& path);
