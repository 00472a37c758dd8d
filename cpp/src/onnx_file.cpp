// yolo_deploy/graph/metadata.py describes the metadata. It is read here without libprotobuf, which
// would tie every application to our version of it.
#include "onnx_file.h"

#include <cstdint>
#include <cstdio>

namespace yolo_deploy::detail {
namespace {

// Field numbers, from onnx.proto.
enum ModelField { kGraph = 7, kMetadata = 14 };
enum EntryField { kKey = 1, kValue = 2 };
enum GraphField { kNode = 1, kReserved = 9, kValueInfo = 13 };

struct Malformed {};

std::string_view take(std::string_view& rest, std::uint64_t size) {
    if (size > rest.size()) throw Malformed{};
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
}

std::uint64_t take_varint(std::string_view& rest) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const auto byte = static_cast<unsigned char>(take(rest, 1)[0]);
        value |= std::uint64_t{byte & 0x7Fu} << shift;
        if (byte < 0x80) return value;
    }
    throw Malformed{};
}

// Calls visit(bytes, tag) for each string or message with this field number. `tag` points to the
// field's first byte.
template <class Visit>
void for_each_field(std::string_view rest, std::uint64_t number, Visit visit) {
    enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
    while (!rest.empty()) {
        const char* const start = rest.data();
        const std::uint64_t tag = take_varint(rest), type = tag & 7;
        if (type == kVarint) take_varint(rest);
        else if (type == kFixed64 || type == kFixed32) take(rest, type == kFixed64 ? 8 : 4);
        else if (type != kDelimited) throw Malformed{};
        else if (const auto bytes = take(rest, take_varint(rest)); tag >> 3 == number)
            visit(bytes, start);
    }
}

// Returns the last string or message with this field number, or nothing if there is none.
std::string_view find_field(std::string_view message, int number) {
    std::string_view last;
    for_each_field(message, number, [&](std::string_view bytes, const char*) { last = bytes; });
    return last;
}

std::string_view find_metadata(std::string_view file, std::string_view key) {
    std::string_view value;
    for_each_field(file, kMetadata, [&](std::string_view entry, const char*) {
        if (find_field(entry, kKey) == key) value = find_field(entry, kValue);
    });
    return value;
}

// Computes zlib's CRC-32.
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
        if (value == kLetters.npos) throw Malformed{};
        pending = pending << 6 | value;
        if ((bits += 6) >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
    }
    return bytes;
}

// Replaces the graph's nodes with the tuned ones. `stored` holds a checksum of the graph's nodes in
// 8 hex digits, and then the tuned nodes as a ModelProto in base64.
void use_cpu_graph(std::string& file, std::string_view stored, const std::string& source) {
    // A parser skips a field whose number it does not know, so renumbering one removes it with no
    // copy of the weights. A number below 16 lies in bits 3 to 6 of the tag's first byte.
    const auto remove = [&](std::string_view, const char* tag) {
        file[tag - file.data()] = static_cast<char>((*tag & 0x87) | kReserved << 3);
    };
    std::uint32_t checksum = 0;
    for_each_field(file, kGraph, [&](std::string_view graph, const char*) {
        for_each_field(graph, kValueInfo, remove);
        for_each_field(graph, kNode, [&](std::string_view node, const char* tag) {
            checksum = crc32(node, checksum);
            remove(node, tag);
        });
    });
    char digits[9];
    std::snprintf(digits, sizeof digits, "%08x", checksum);
    if (stored.substr(0, 8) != digits)
        throw Error("another tool has changed the graph in " + source +
                    ". Use the file that `yolo-deploy export` wrote.");
    // Protocol Buffers merges messages that follow one another.
    file += from_base64(stored.substr(8));
}

}  // namespace

Spec prepare_for_cpu(std::string& content, const std::string& source) {
    try {
        if (find_field(content, kGraph).empty()) throw Malformed{};
        const auto description = find_metadata(content, "yolo_deploy");
        if (description.empty())
            throw Error(source + " has no yolo-deploy description of its heads and " +
                        "preprocessing. Give it one with `yolo-deploy export " + source + "`.");
        Spec spec = parse_spec(description, source);
        const auto cpu_graph = find_metadata(content, "yolo_deploy.cpu_form");
        if (!cpu_graph.empty()) use_cpu_graph(content, cpu_graph, source);
        return spec;
    } catch (const Malformed&) {
        throw Error(source + " is not an ONNX file, or is cut short. Copy or make it again.");
    }
}

}  // namespace yolo_deploy::detail
