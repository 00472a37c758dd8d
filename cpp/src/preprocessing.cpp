#include "preprocessing.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "input_limits.h"

namespace yolo_deploy::detail {
namespace {

struct PixelLayout {
    int pixel_bytes, blue_at, channel_step;
};

PixelLayout layout_of(Pixel format) {
    switch (format) {
        case Pixel::bgr8: return {3, 0, 1};
        case Pixel::rgb8: return {3, 2, -1};
        case Pixel::bgra8: return {4, 0, 1};
        case Pixel::rgba8: return {4, 2, -1};
        case Pixel::gray8:
        case Pixel::nv12: return {1, 0, 0};
    }
    throw Error("an image's format must be one of yolo_deploy::Pixel's.");
}

std::pair<int, int> resized_size(long long width, long long height, const Spec& spec) {
    const auto side = [](auto length) { return std::max(static_cast<int>(length), 1); };
    if (spec.resize_mode == ResizeMode::stretch || spec.resize_mode >= ResizeMode::crop)
        return {spec.width, spec.height};
    if (spec.resize_mode == ResizeMode::letterbox) {
        if (spec.width * height < spec.height * width)
            return {spec.width, side(height * spec.width / width)};
        return {side(width * spec.height / height), spec.height};
    }
    // This uses floating point as Ultralytics and YOLOX do, since one pixel more changes scores.
    const double scale = std::min(1.0 * spec.width / width, 1.0 * spec.height / height);
    if (spec.resize_mode == ResizeMode::corner) return {side(width * scale), side(height * scale)};
    // Halves round to the even number, as in Python.
    return {side(std::nearbyint(width * scale)), side(std::nearbyint(height * scale))};
}

// Appends the bilinear weights for resizing the middle `size` of an axis's pixels to `resized`.
void append_taps(std::vector<Taps>& taps, int whole, int size, int resized, bool is_x) {
    const auto pixel = [&](int at) { return (whole - size) / 2 + std::clamp(at, 0, size - 1); };
    // OpenCV inverts the scale that it is given, which can differ in the last bit.
    const double step = 1 / (1.0 * resized / size);
    const auto weight = [](float share) { return static_cast<int>(std::rint(share * 2048.0f)); };
    for (int index = 0; index < resized; ++index) {
        const float position = static_cast<float>((index + 0.5) * step - 0.5);
        const int before = static_cast<int>(std::floor(position));
        // Past an edge, OpenCV puts all the weight on one column, but blends a row with itself.
        const bool outside = before < 0 || before >= size - 1;
        const float fraction = is_x && outside ? 0.0f : position - before;
        taps.push_back({pixel(before), pixel(before + 1), weight(1 - fraction), weight(fraction)});
    }
}

}  // namespace

std::ptrdiff_t row_bytes(const Image& image) {
    return std::ptrdiff_t{image.width} * layout_of(image.format).pixel_bytes;
}

Image validate_image(Image image) {
    const auto refuse = [&](const std::string& cause) {
        throw Error("an image of " + std::to_string(image.width) + "x" +
                    std::to_string(image.height) + " " + cause);
    };
    if (image.width < 1 || image.height < 1) refuse("is empty. Check that it was decoded.");
    if (static_cast<std::uint64_t>(image.width) * image.height > kMaxImagePixels)
        refuse("is over the limit of " + with_commas(kMaxImagePixels) + " pixels. Scale it down.");
    if (!image.pixels) refuse("has a null pointer for its pixels. Check that it was decoded.");
    const std::ptrdiff_t needed = row_bytes(image);
    if (image.pitch == 0) image.pitch = needed;
    const std::ptrdiff_t widest = PTRDIFF_MAX / 2 / image.height;  // Offsets must not overflow.
    if ((image.pitch < needed && image.pitch > -needed) || image.pitch > widest ||
        image.pitch < -widest)
        refuse("has rows of " + std::to_string(needed) + " bytes but a pitch of " +
               std::to_string(image.pitch) + ". Give the pitch in bytes, or 0 for packed rows.");
    if (image.format != Pixel::nv12) {
        image.chroma = nullptr;
        return image;
    }
    if (image.width % 2 || image.height % 2) refuse("cannot be NV12, whose sides are even.");
    if (!image.chroma) {
        if (image.pitch < 0) refuse("is bottom-up NV12, so it needs its `chroma` pointer.");
        image.chroma = static_cast<const unsigned char*>(image.pixels) + image.pitch * image.height;
    }
    return image;
}

LetterboxTransform::LetterboxTransform(const Image& image, const Spec& spec)
    : width(image.width), height(image.height) {
    std::tie(resized_width, resized_height) = resized_size(width, height, spec);
    const bool is_centred = spec.resize_mode != ResizeMode::corner;
    left = is_centred ? (spec.width - resized_width) / 2 : 0;
    top = is_centred ? (spec.height - resized_height) / 2 : 0;
}

Point LetterboxTransform::to_source(const Point& point) const {
    const auto map = [](double at, int start, double size, int resized) {
        return static_cast<float>(std::clamp((at - start) * (size / resized), 0.0, size));
    };
    return {map(point.x, left, width, resized_width), map(point.y, top, height, resized_height)};
}

Box LetterboxTransform::to_source(const Box& box) const {
    const Point first = to_source(Point{box.left, box.top});
    const Point last = to_source(Point{box.right, box.bottom});
    return {first.x, first.y, last.x, last.y};
}

// The centre of the box's last pixel can lie half a source pixel outside it, and each of the two
// bilinear resizes reads one neighbour more.
int window_margin(const LetterboxTransform& transform, int prototype_stride) {
    const double scale = std::max(1.0 * transform.resized_width / transform.width,
                                  1.0 * transform.resized_height / transform.height);
    return 2 + static_cast<int>(scale / prototype_stride / 2);
}

ResizeSource make_resize_source(const Image& image, const Spec& spec) {
    const PixelLayout layout = layout_of(image.format);
    const LetterboxTransform transform{image, spec};
    ResizeSource source{};
    source.pixels = static_cast<const unsigned char*>(image.pixels) + layout.blue_at;
    source.chroma = static_cast<const unsigned char*>(image.chroma);
    source.row_step = image.pitch;
    source.column_step = layout.pixel_bytes;
    source.channel_step = layout.channel_step;
    source.left = transform.left;
    source.top = transform.top;
    source.resized_width = transform.resized_width;
    source.resized_height = transform.resized_height;
    return source;
}

std::vector<Taps> resize_taps(const Image& image, const ResizeSource& source, const Spec& spec) {
    const long long width = image.width, height = image.height;
    int columns = image.width, rows = image.height;
    if (spec.resize_mode == ResizeMode::crop) {
        columns = static_cast<int>(std::clamp(height * spec.width / spec.height, 1LL, width));
        rows = static_cast<int>(std::clamp(width * spec.height / spec.width, 1LL, height));
    }
    std::vector<Taps> taps;
    taps.reserve(source.resized_width + source.resized_height);
    append_taps(taps, image.width, columns, source.resized_width, true);
    append_taps(taps, image.height, rows, source.resized_height, false);
    return taps;
}

}  // namespace yolo_deploy::detail
