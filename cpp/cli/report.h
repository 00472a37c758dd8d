// One image's result, as `yolo-deploy detect` prints it.
#pragma once

#include <string>
#include <yolo_deploy.hpp>

struct Result {
    std::string source;
    int width, height;
    yolo_deploy::Detections found;
    bool truncated;
};

std::string json_line(const Result& result, const std::vector<std::string>& labels);
std::string table(const Result& result, const std::vector<std::string>& labels);

// Labels and file names must not steer the terminal.
std::string printable(const std::string& text);
