// The twin of yolo_deploy/graph/stored.py, which describes what is stored.
#include "onnx_file.h"

#include <array>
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

std::string_view metadata(const Message& file, std::string_view key) {
    for (const auto encoded : file.repeated(model::kMetadata))
        if (const Message item{encoded}; item.bytes(entry::kKey) == key)
            return item.bytes(entry::kValue);
    return {};
}

// zlib's CRC-32.
std::string checksum(const std::vector<std::string_view>& nodes) {
    std::uint32_t sum = ~0u;
    for (const auto node : nodes)
        for (const unsigned char byte : node) {
            sum ^= byte;
            for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320u : 0);
        }
    std::array<char, kChecksumDigits + 1> digits;
    std::snprintf(digits.data(), digits.size(), "%08x", ~sum);
    return digits.data();
}

std::string from_base64(std::string_view text) {
    constexpr std::string_view kLetters =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string bytes;
    std::uint32_t pending = 0, bits = 0;
    for (const char letter : text.substr(0, text.find('='))) {
        const auto value = kLetters.find(letter);
        if (value == kLetters.npos) throw MalformedMessage{};
        pending = pending << 6 | value;
        if ((bits += 6) >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
    }
    return bytes;
}

}  // namespace

Spec prepare_for_cpu(std::string& content, const std::string& source) {
    try {
        Message file{content};
        if (file.bytes(model::kGraph).empty()) throw MalformedMessage{};
        const auto description = metadata(file, "yolo_deploy");
        if (description.empty())
            throw Error(source + " has no yolo-deploy description of its heads and " +
                        "preprocessing. Give it one with `yolo-deploy export " + source + "`.");
        Spec spec = parse_spec(description, source);
        const auto form = metadata(file, "yolo_deploy.cpu_form");
        if (form.empty()) return spec;
        file.edit(model::kGraph, [&](Message& network) {
            if (form.substr(0, kChecksumDigits) != checksum(network.repeated(graph::kNode)))
                throw Error("another tool has changed the graph in " + source +
                            ". Use the file that `yolo-deploy export` wrote.");
            network.remove(graph::kNode).remove(graph::kValueInfo);
        });
        // Protocol Buffers merges messages that follow one another.
        content = file.encode() + from_base64(form.substr(kChecksumDigits));
        return spec;
    } catch (const MalformedMessage&) {
        throw Error(source + " is not an ONNX file, or is cut short. Copy or make it again.");
    }
}

}  // namespace yolo_deploy::detail
