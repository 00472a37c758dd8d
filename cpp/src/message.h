// Enough of Protocol Buffers to edit an ONNX file. Linking libprotobuf instead would tie every host
// application to our version of it.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace yolo_deploy::detail {

struct MalformedMessage : std::runtime_error {
    MalformedMessage() : std::runtime_error("malformed message") {}
};

// It points into its message.
struct Field {
    int number;
    std::string_view bytes;    // Of a string or a message. Empty for a number.
    std::string_view encoded;  // All of it, from the tag on.
};

// No list is kept: a damaged file can have a field in every two bytes.
void for_each_field(std::string_view message, const std::function<void(const Field&)>& visit);

// Empty if the field is absent. Of a repeated one, the last.
std::string_view field_bytes(std::string_view message, int number);

void append_field(std::string& message, int number, std::string_view bytes);

}  // namespace yolo_deploy::detail
