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
    // It points into `encoded`, and what it returns points into it.
    explicit Message(std::string_view encoded);

    // An absent field reads as empty. Of a repeated one, the last is given.
    std::string_view bytes(int number) const;
    std::vector<std::string_view> repeated(int number) const;

    Message& remove(int number);

    // Calls change(Message&) on each message with this number.
    template <class Change>
    void edit(int number, Change change) {
        for (Field& field : fields_) {
            if (field.number != number || field.wire != kDelimited) continue;
            Message inner{field.bytes};
            change(inner);
            field = delimited(number, inner.encode());
        }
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
