// A Protocol Buffers message as a list of numbered fields, which is enough to edit an ONNX file.
// Linking libprotobuf instead would tie every host application to our version of it.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace yolo_deploy::detail {

struct MalformedMessage : std::runtime_error {
    MalformedMessage() : std::runtime_error("malformed message") {}
};

class Message {
public:
    Message() = default;
    // It points into `encoded`, and what it returns points into it.
    explicit Message(std::string_view encoded);

    // An absent field reads as zero or empty. Of a repeated one, the last is given.
    std::uint64_t integer(int number) const;
    std::string_view bytes(int number) const;
    std::vector<std::string_view> repeated(int number) const;

    Message& add(int number, std::uint64_t value);
    Message& add(int number, std::string value);
    Message& remove(int number);

    template <class Value>
    Message& set(int number, Value value) {
        return remove(number).add(number, std::move(value));
    }

    // Calls change(Message&) on each message with this number, and keeps those for which it
    // returns true as it left them.
    template <class Change>
    bool edit(int number, Change change) {
        bool changed = false;
        for (Field& field : fields_) {
            if (field.number != number || field.wire != kDelimited) continue;
            if (Message inner{field.bytes}; change(inner)) {
                field = delimited(number, inner.encode());
                changed = true;
            }
        }
        return changed;
    }

    std::string encode() const;

private:
    enum Wire { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

    struct Field {
        int number;
        Wire wire;
        std::uint64_t integer;
        std::string_view bytes;
        std::shared_ptr<const std::string> storage;  // Of bytes that were not in the original.
    };

    static Field delimited(int number, std::string value);

    std::vector<Field> fields_;
};

}  // namespace yolo_deploy::detail
