#include "message.h"

#include <cstdint>

namespace yolo_deploy::detail {
namespace {

enum Wire { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
constexpr std::uint64_t kLargestNumber = (1 << 29) - 1;

std::string_view take(std::string_view& rest, std::uint64_t size) {
    if (size > rest.size()) throw MalformedMessage{};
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
    throw MalformedMessage{};
}

void put_varint(std::string& out, std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
    out += static_cast<char>(value);
}

}  // namespace

void for_each_field(std::string_view rest, const std::function<void(const Field&)>& visit) {
    while (!rest.empty()) {
        const std::string_view start = rest;
        const std::uint64_t tag = take_varint(rest);
        if (tag >> 3 == 0 || tag >> 3 > kLargestNumber) throw MalformedMessage{};
        std::string_view bytes;
        switch (tag & 7) {
            case kVarint: take_varint(rest); break;
            case kDelimited: bytes = take(rest, take_varint(rest)); break;
            case kFixed64: take(rest, 8); break;
            case kFixed32: take(rest, 4); break;
            default: throw MalformedMessage{};
        }
        visit({static_cast<int>(tag >> 3), bytes, start.substr(0, start.size() - rest.size())});
    }
}

std::string_view field_bytes(std::string_view message, int number) {
    std::string_view last;
    for_each_field(message, [&](const Field& field) {
        if (field.number == number) last = field.bytes;
    });
    return last;
}

void append_field(std::string& message, int number, std::string_view bytes) {
    put_varint(message, static_cast<std::uint64_t>(number) << 3 | kDelimited);
    put_varint(message, bytes.size());
    message += bytes;
}

}  // namespace yolo_deploy::detail
