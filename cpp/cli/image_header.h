// Reads what an image file's header says about how to decode it: its bit depth, transparency,
// orientation and number of frames. yolo_deploy/io/images/headers.py does the same in Python.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

struct ImageHeader {
    bool keeps_depth = false;       // It may have 16-bit samples, which we scale ourselves.
    bool is_raw = false;            // It must be decoded as stored, and turned upright by us.
    bool has_alpha = false;         // A fourth channel is transparency.
    bool loses_low_bits = false;    // OpenCV reads this layout of 16-bit samples only at 8 bits.
    bool may_be_animated = false;
    std::uint64_t white = 0;        // The sample value of full brightness, if the file states it.
    std::uint64_t orientation = 1;  // The EXIF orientation of a raw image.
    std::size_t pages = 1;
    // If the image cannot be used, this says why. It continues a sentence after the file's name.
    std::string refusal;
};

namespace image_header {

using Bytes = std::string_view;
using Tags = std::map<std::uint64_t, std::uint64_t>;

// Reading past the end gives nothing, or zero. The decoder is left to report a truncated file.
inline Bytes slice(Bytes file, std::uint64_t at, std::uint64_t length = Bytes::npos) {
    return at < file.size() ? file.substr(at, length) : Bytes{};
}

inline std::uint64_t number(Bytes file, std::uint64_t at, int length, bool big_endian = true) {
    const Bytes bytes = slice(file, at, length);
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < bytes.size(); ++i)
        value = value << 8 | std::uint8_t(bytes[big_endian ? i : bytes.size() - 1 - i]);
    return value;
}

// Returns the first value of each integer tag, for each directory of a TIFF or of EXIF data.
inline std::vector<Tags> tiff_directories(Bytes file) {
    const auto read = [&](std::uint64_t at, int length) {
        return number(file, at, length, slice(file, 0, 2) != "II");
    };
    const int size = read(2, 2) == 43 ? 8 : 4, count_size = size == 8 ? 8 : 2, step = 4 + 2 * size;
    std::vector<Tags> directories;
    std::set<std::uint64_t> seen;
    for (auto at = read(size, size); at && at < file.size() && seen.insert(at).second;) {
        Tags& tags = directories.emplace_back();
        auto entry = at + count_size;
        for (auto left = read(at, count_size); left && entry < file.size(); --left, entry += step) {
            const auto type = read(entry + 2, 2), value = entry + 4 + size;
            const int length = type == 1 ? 1 : type == 3 ? 2 : type == 4 ? 4 : type == 16 ? 8 : 0;
            const bool is_inline = read(entry + 4, size) * length <= static_cast<unsigned>(size);
            if (length) tags[read(entry, 2)] = read(is_inline ? value : read(value, size), length);
        }
        at = read(entry, size);
    }
    return directories;
}

inline std::uint64_t exif_orientation(Bytes exif) {
    auto directories = tiff_directories(slice(exif, slice(exif, 0, 4) == "Exif" ? 6 : 0));
    return directories.empty() ? 1 : directories[0][274];
}

inline ImageHeader tiff(Bytes file) {
    enum { kSubfileType = 254, kBits = 258, kPhotometric = 262, kChannels = 277 };
    enum { kMaxSample = 281, kPlanar = 284, kExtraSamples = 338, kSampleFormat = 339 };
    ImageHeader header;
    auto directories = tiff_directories(file);
    if (directories.empty()) return header;
    // Bits 0 and 2 mark thumbnails and masks, which belong to another page.
    header.pages += std::count_if(directories.begin() + 1, directories.end(),
                                  [](Tags& tags) { return !(tags[kSubfileType] & 5); });
    Tags& tags = directories[0];
    const auto bits = tags[kBits], channels = tags[kChannels], format = tags[kSampleFormat];
    if (channels > 4) {
        header.refusal =
            "has " + std::to_string(channels) + " channels. Save the three that are needed.";
    } else if (format == 2 || format == 3 || bits > 16) {
        header.refusal = std::string{"holds "} +
                         (format == 2 ? "int" : format == 3 ? "float" : "uint") +
                         std::to_string(bits) + " samples, whose range is unknown. Scale them " +
                         "to 0 to 255, and save them as uint8.";
    } else if (bits > 8) {
        header.loses_low_bits = (tags[kPlanar] == 2 && channels > 1) || channels == 2 ||
                                (tags[kPhotometric] != 1 && tags[kPhotometric] != 2);
        header.is_raw = !header.loses_low_bits;
        header.has_alpha = tags[kExtraSamples] == 2;
        // OpenCV moves samples of 10, 12 or 14 bits to the top of 16.
        if (header.is_raw) header.white = bits < 16 ? 65535 : tags[kMaxSample] % 65535;
    }
    return header;
}

inline ImageHeader png(Bytes file) {
    ImageHeader header;
    header.keeps_depth = true;
    header.has_alpha = number(file, 25, 1) >= 4;
    for (std::uint64_t at = 8; at + 8 <= file.size(); at += 12 + number(file, at, 4)) {
        const Bytes kind = slice(file, at + 4, 4), data = slice(file, at + 8, number(file, at, 4));
        const auto first = number(data, 0, 1);
        if (kind == "tRNS") header.has_alpha = true;
        if (kind == "acTL") header.may_be_animated = true;
        if (kind == "eXIf") header.orientation = exif_orientation(data);
        if (kind == "sBIT" && number(file, 24, 1) == 16 && first <= 16)
            header.white = (1u << first) - 1;
    }
    header.is_raw = header.has_alpha;
    return header;
}

inline ImageHeader webp(Bytes file) {
    ImageHeader header;
    header.is_raw = header.has_alpha = true;
    for (std::uint64_t at = 12; at + 8 <= file.size();) {
        const auto length = number(file, at + 4, 4, false);
        if (slice(file, at, 4) == "ANIM") header.may_be_animated = true;
        if (slice(file, at, 4) == "EXIF")
            header.orientation = exif_orientation(slice(file, at + 8, length));
        at += 8 + length + length % 2;
    }
    return header;
}

// OpenCV ignores an AVIF's rotation and mirroring, which are boxes among its properties.
inline ImageHeader avif(Bytes file) {
    ImageHeader header;
    header.is_raw = header.has_alpha = true;
    header.may_be_animated = slice(file, 8, 4) == "avis";
    const auto start = std::min<std::uint64_t>(file.find("ipco"), file.size());
    const Bytes properties = slice(file, start, number(file, start - 4, 4));
    const auto property = [&](Bytes name, int offset) {
        const auto at = properties.find(name);
        return at == Bytes::npos ? -1 : static_cast<int>(number(properties, at + 4 + offset, 1));
    };
    // The columns are quarter turns anticlockwise, and the rows are the axis of the mirror.
    constexpr int kOrientations[3][4] = {{1, 8, 3, 6}, {4, 5, 2, 7}, {2, 7, 4, 5}};
    const int turns = std::max(property("irot", 0), 0) & 3, mirror = property("imir", 0);
    header.orientation = kOrientations[mirror < 0 ? 0 : 1 + (mirror & 1)][turns];
    const int depth = std::max(property("av1C", 2), 0);
    header.white = !(depth & 0x40) ? 0 : depth & 0x20 ? 4095 : 1023;
    return header;
}

inline ImageHeader netpbm(Bytes file) {
    std::uint64_t at = 2, maxval = 0;
    const auto is_digit = [&] { return at < file.size() && file[at] >= '0' && file[at] <= '9'; };
    for (int field = 0; field < 3; ++field) {
        while (at < file.size() && !is_digit())
            at = file[at] == '#' ? file.find_first_of("\r\n", at) : at + 1;
        for (maxval = 0; is_digit(); ++at) maxval = 10 * maxval + (file[at] - '0');
    }
    ImageHeader header;
    header.keeps_depth = true;
    // OpenCV itself scales 8-bit samples that are written as text. 65,535 is what programs write
    // for any 16-bit array, so it says nothing about the depth.
    if (maxval < 65535 && (maxval > 255 || file[1] >= '5')) header.white = maxval;
    return header;
}

}  // namespace image_header

inline ImageHeader read_header(std::string_view file) {
    using namespace image_header;
    using namespace std::string_view_literals;
    const Bytes two = slice(file, 0, 2), four = slice(file, 0, 4);
    if (four == "\x89PNG") return png(file);
    if (four == "II*\0"sv || four == "MM\0*"sv || four == "II+\0"sv || four == "MM\0+"sv)
        return tiff(file);
    if (slice(file, 8, 4) == "WEBP") return webp(file);
    if (two == "P2" || two == "P3" || two == "P5" || two == "P6") return netpbm(file);
    if (slice(file, 4, 7) == "ftypavi") return avif(file);
    ImageHeader header;
    header.may_be_animated = four == "GIF8";
    // The fourth byte of a BMP's pixel is padding unless a long header gives a mask for alpha.
    // Many programs leave that byte at zero in every pixel, which viewers take for opaque.
    bool is_bmp_with_alpha = false;
    if (two == "BM" && number(file, 14, 4, false) >= 56 &&
        number(file, 28, 6, false) == (3 << 16 | 32) && number(file, 66, 4) != 0)
        for (auto at = number(file, 10, 4, false) + 3; at < file.size(); at += 4)
            is_bmp_with_alpha |= file[at] != 0;
    header.is_raw = header.has_alpha = header.may_be_animated || is_bmp_with_alpha;
    return header;
}
