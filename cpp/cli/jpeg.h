// Detects a truncated JPEG file.
#pragma once

#include <string_view>

// Before 4.11, OpenCV decodes part of a truncated JPEG and reports no error.
inline bool is_truncated_jpeg(std::string_view file) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(file[at]); };
    if (file.rfind("\xFF\xD8", 0) != 0) return false;
    for (std::size_t at = 2; at + 1 < file.size(); ++at) {
        if (byte(at) != 0xFF) continue;
        const int marker = byte(at + 1);
        if (marker == 0xD9) return false;
        // Segments are skipped whole, since a thumbnail inside one has an end of its own.
        const bool has_length = marker >= 0xC0 && marker != 0xFF && (marker & 0xF8) != 0xD0;
        if (has_length && at + 3 < file.size()) at += 1 + (byte(at + 2) << 8 | byte(at + 3));
    }
    return true;
}
