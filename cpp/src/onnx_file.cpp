// The twin of yolo_deploy/graph/metadata.py, which describes what is stored.
#include "onnx_file.h"

#include <cstdio>

#include "message.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {
namespace {

// Field numbers, from onnx.proto.
namespace model { enum { kGraph = 7, kMetadata = 14 }; }
namespace entry { enum { kKey = 1, kValue = 2 }; }
namespace graph { enum { kNode = 1, kValueInfo = 13 }; }
constexpr std::size_t kChecksumDigits = 8;

std::string_view metadata(std::string_view file, std::string_view key) {
    std::string_view value;
    for_each_field(file, [&](const Field& field) {
        if (field.number == model::kMetadata && field_bytes(field.bytes, entry::kKey) == key)
            value = field_bytes(field.bytes, entry::kValue);
    });
    return value;
}

// zlib's CRC-32.
std::uint32_t crc32(std::string_view bytes, std::uint32_t so_far) {
    std::uint32_t sum = ~so_far;
    for (const unsigned char byte : bytes) {
        sum ^= byte;
        for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320u : 0);
    }
    return ~sum;
}

std::string from_base64(std::string_view text) {
    constexpr std::string_view kLetters =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string bytes;
    std::uint32_t pending = 0, bits = 0;
    for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
        const auto value = kLetters.find(letter);
        if (value == kLetters.npos) throw MalformedMessage{};
        pending = pending << 6 | value;
        if ((bits += 6) >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
    }
    return bytes;
}

// The form follows a graph with no nodes: Protocol Buffers merges messages that follow one another.
std::string with_form(std::string_view file, std::string_view form, const std::string& source) {
    std::string merged, rest_of_graph;
    merged.reserve(file.size() + form.size());
    rest_of_graph.reserve(file.size());
    std::uint32_t checksum = 0;
    for_each_field(file, [&](const Field& outer) {
        if (outer.number != model::kGraph) {
            merged += outer.encoded;
            return;
        }
        for_each_field(outer.bytes, [&](const Field& field) {
            if (field.number == graph::kNode) checksum = crc32(field.bytes, checksum);
            else if (field.number != graph::kValueInfo) rest_of_graph += field.encoded;
        });
    });
    char digits[kChecksumDigits + 1];
    std::snprintf(digits, sizeof digits, "%08x", checksum);
    if (form.substr(0, kChecksumDigits) != digits)
        throw Error("another tool has changed the graph in " + source +
                    ". Use the file that `yolo-deploy export` wrote.");
    append_field(merged, model::kGraph, rest_of_graph);
    merged += from_base64(form.substr(kChecksumDigits));
    return merged;
}

}  // namespace

Spec prepare_for_cpu(std::string& content, const std::string& source) {
    try {
        if (field_bytes(content, model::kGraph).empty()) throw MalformedMessage{};
        const auto description = metadata(content, "yolo_deploy");
        if (description.empty())
            throw Error(source + " has no yolo-deploy description of its heads and " +
                        "preprocessing. Give it one with `yolo-deploy export " + source + "`.");
        Spec spec = parse_spec(description, source);
        const auto form = metadata(content, "yolo_deploy.cpu_form");
        if (!form.empty()) content = with_form(content, form, source);
        return spec;
    } catch (const MalformedMessage&) {
        throw Error(source + " is not an ONNX file, or is cut short. Copy or make it again.");
    }
}

}  // namespace yolo_deploy::detail
