// Formats one image's result as a table or a line of JSON, as `yolo-deploy detect` and
// `yolo-deploy classify` print it.
#pragma once

#include <string>
#include <yolo_deploy.hpp>

struct ImageResult {
    std::string source;
    int width, height;
    yolo_deploy::Detections found;
    bool truncated;
};

struct ImageClasses {
    std::string source;
    int width, height;
    yolo_deploy::Classification result;
    int top;  // How many classes to show.
};

std::string format_json(const ImageResult& result, const std::vector<std::string>& labels);
std::string format_table(const ImageResult& result, const std::vector<std::string>& labels);
std::string format_json(const ImageClasses& image, const std::vector<std::string>& labels);
std::string format_table(const ImageClasses& image, const std::vector<std::string>& labels);

// Escapes control characters, so that a label or a file name cannot send commands to the terminal.
std::string printable(const std::string& text);
