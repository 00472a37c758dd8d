#include "message.h"

#include <algorithm>

namespace yolo_deploy::detail {
namespace {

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

Message::Message(std::string_view rest) {
    while (!rest.empty()) {
        const std::uint64_t tag = take_varint(rest);
        if (tag >> 3 == 0 || tag >> 3 > kLargestNumber) throw MalformedMessage{};
        Field field{static_cast<int>(tag >> 3), static_cast<Wire>(tag & 7), 0, {}, {}};
        switch (field.wire) {
            case kVarint: field.integer = take_varint(rest); break;
            case kDelimited: field.bytes = take(rest, take_varint(rest)); break;
            case kFixed64: field.bytes = take(rest, 8); break;
            case kFixed32: field.bytes = take(rest, 4); break;
            default: throw MalformedMessage{};
        }
        fields_.push_back(field);
    }
}

std::string_view Message::bytes(int number) const {
    const auto all = repeated(number);
    return all.empty() ? std::string_view{} : all.back();
}

std::vector<std::string_view> Message::repeated(int number) const {
    std::vector<std::string_view> all;
    for (const Field& field : fields_)
        if (field.number == number) all.push_back(field.bytes);
    return all;
}

Message::Field Message::delimited(int number, std::string value) {
    const auto storage = std::make_shared<const std::string>(std::move(value));
    return {number, kDelimited, 0, *storage, storage};
}

Message& Message::remove(int number) {
    const auto matches = [number](const Field& field) { return field.number == number; };
    fields_.erase(std::remove_if(fields_.begin(), fields_.end(), matches), fields_.end());
    return *this;
}

std::string Message::encode() const {
    std::size_t most = 0;
    for (const Field& field : fields_) most += 15 + field.bytes.size();
    std::string out;
    out.reserve(most);
    for (const Field& field : fields_) {
        put_varint(out, std::uint64_t{1} * field.number << 3 | field.wire);
        if (field.wire == kVarint) put_varint(out, field.integer);
        if (field.wire == kDelimited) put_varint(out, field.bytes.size());
        out += field.bytes;
    }
    return out;
}

}  // namespace yolo_deploy::detail
