#include "fitting.h"

#include <algorithm>
#include <cmath>

#include "bounds.h"

namespace yolo_deploy::detail {
namespace {

struct Layout {
    int pixel_bytes, blue_at, channel_step;
};

Layout layout_of(Pixel format) {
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

std::pair<int, int> fitted_size(long long width, long long height, const Spec& spec) {
    const auto side = [](auto length) { return std::max(static_cast<int>(length), 1); };
    if (spec.fit == Fit::stretch) return {spec.width, spec.height};
    if (spec.fit == Fit::letterbox) {
        if (spec.width * height < spec.height * width)
            return {spec.width, side(height * spec.width / width)};
        return {side(width * spec.height / height), spec.height};
    }
    // In floating point, as Ultralytics and YOLOX do it: a pixel more or less moves scores.
    const double scale = std::min(1.0 * spec.width / width, 1.0 * spec.height / height);
    if (spec.fit == Fit::corner) return {side(width * scale), side(height * scale)};
    // Halves go to the even side, as in Python.
    return {side(std::nearbyint(width * scale)), side(std::nearbyint(height * scale))};
}

void append_taps(std::vector<Taps>& taps, int size, int fitted, bool is_x) {
    // OpenCV inverts the scale that it is given, which can differ in the last bit.
    const double step = 1 / (1.0 * fitted / size);
    const auto weight = [](float share) { return static_cast<int>(std::rint(share * 2048.0f)); };
    for (int index = 0; index < fitted; ++index) {
        const float position = static_cast<float>((index + 0.5) * step - 0.5);
        const int before = static_cast<int>(std::floor(position));
        // Past an edge, it puts all the weight on one column, but blends a row with itself.
        const bool outside = before < 0 || before >= size - 1;
        const float fraction = is_x && outside ? 0.0f : position - before;
        taps.push_back({std::clamp(before, 0, size - 1), std::clamp(before + 1, 0, size - 1),
                        weight(1.0f - fraction), weight(fraction)});
    }
}

}  // namespace

std::ptrdiff_t row_bytes(const Image& image) {
    return std::ptrdiff_t{image.width} * layout_of(image.format).pixel_bytes;
}

Image checked(Image image) {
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
    const std::ptrdiff_t widest = PTRDIFF_MAX / 2 / image.height;  // So that offsets fit.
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

Frame describe_frame(const Image& image, const Spec& spec) {
    const Layout layout = layout_of(image.format);
    const auto [width, height] = fitted_size(image.width, image.height, spec);
    const bool centred = spec.fit != Fit::corner;
    Frame frame{};
    frame.pixels = static_cast<const unsigned char*>(image.pixels) + layout.blue_at;
    frame.chroma = static_cast<const unsigned char*>(image.chroma);
    frame.row_step = image.pitch;
    frame.column_step = layout.pixel_bytes;
    frame.channel_step = layout.channel_step;
    frame.left = centred ? (spec.width - width) / 2 : 0;
    frame.top = centred ? (spec.height - height) / 2 : 0;
    frame.fitted_width = width;
    frame.fitted_height = height;
    return frame;
}

std::vector<Taps> resize_taps(const Image& image, const Frame& frame) {
    std::vector<Taps> taps;
    taps.reserve(frame.fitted_width + frame.fitted_height);
    append_taps(taps, image.width, frame.fitted_width, true);
    append_taps(taps, image.height, frame.fitted_height, false);
    return taps;
}

Box to_source(const Box& box, const Image& image, const Frame& frame) {
    const auto map = [](double at, int start, double size, int fitted) {
        return static_cast<float>(std::clamp((at - start) * (size / fitted), 0.0, size));
    };
    const auto x = [&](float at) { return map(at, frame.left, image.width, frame.fitted_width); };
    const auto y = [&](float at) { return map(at, frame.top, image.height, frame.fitted_height); };
    return {x(box.left), y(box.top), x(box.right), y(box.bottom)};
}

}  // namespace yolo_deploy::detail
