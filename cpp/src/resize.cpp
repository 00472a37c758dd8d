// Resizes an image into the network's input on the CPU. It uses the resize kernel's arithmetic,
// but one axis at a time, so that the compiler can vectorise the second pass.
#include <algorithm>
#include <cstdint>

#include "pixels.h"
#include "preprocessing.h"

namespace yolo_deploy::detail {
namespace {

// A source row at the resized width, as planes of blue, green and red.
struct Row {
    int index = -1;
    std::vector<std::int16_t> planes;
};

// `source` is passed by value, so that the compiler knows that the stores cannot change it.
template <bool kIsNv12>
void blend_row(ResizeSource source, int row, std::int16_t* planes) {
    // This test lets the compiler take sample()'s branch out of the loop.
    if (kIsNv12 != (source.chroma != nullptr)) return;
    const std::size_t width = source.resized_width;
    for (std::size_t at = 0; at < width; ++at) {
        const Taps x = source.taps[at];
        int bgr[3];
        for (int c = 0; c < 3; ++c)
            bgr[c] = blend_columns(x, sample(source, row, x.first, c),
                                   sample(source, row, x.second, c));
        for (int c = 0; c < 3; ++c) planes[c * width + at] = static_cast<std::int16_t>(bgr[c]);
    }
}

void fill_bilinear(const Image& image, const Spec& spec, float* input) {
    ResizeSource source = make_resize_source(image, spec);
    const std::vector<Taps> taps = resize_taps(image, source, spec);
    source.taps = taps.data();
    const int width = source.resized_width;
    if (width != spec.width || source.resized_height != spec.height)
        std::fill_n(input, spec.input_values(), spec.pad_value);

    // The two rows that an output row reads are neighbours, so parity keeps them apart.
    Row rows[2];
    const auto blended = [&](int index) {
        Row& row = rows[index % 2];
        if (row.index != index) {
            row.index = index;
            row.planes.resize(std::size_t{3} * width);
            (source.chroma ? blend_row<true> : blend_row<false>)(source, index, row.planes.data());
        }
        return row.planes.data();
    };

    const std::size_t plane = std::size_t{1} * spec.width * spec.height;
    const float scale = spec.pixel_scale;
    for (int row = 0; row < source.resized_height; ++row) {
        const Taps y = taps[width + row];
        const std::int16_t *first = blended(y.first), *second = blended(y.second);
        const auto level = [=](int channel, int at) {
            return blend_rows(y, first[channel * width + at], second[channel * width + at]);
        };
        float* out = input + (source.top + row) * spec.width + source.left;
        if (spec.color == Color::gray) {
            for (int at = 0; at < width; ++at)
                out[at] = gray(level(0, at), level(1, at), level(2, at)) * scale;
            continue;
        }
        for (int c = 0; c < 3; ++c) {
            const int channel = spec.color == Color::bgr ? c : 2 - c;
            for (int at = 0; at < width; ++at) out[c * plane + at] = level(channel, at) * scale;
        }
    }
}

}  // namespace

void fill_input(const Image& image, const Spec& spec, float* input) {
    if (spec.resize_mode != ResizeMode::antialiased_crop) return fill_bilinear(image, spec, input);
    const auto pixels = antialiased_crop(image, spec);
    fill_bilinear({pixels.data(), spec.width, spec.height, 3 * spec.width}, spec, input);
}

}  // namespace yolo_deploy::detail
