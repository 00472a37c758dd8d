// The result adapter of the segment task. yolo_deploy/tasks/segment.py does the same in Python.
//
// Ultralytics' `retina_masks` enlarges the logits until the padding is whole pixels, cuts the
// padding off, and resizes the rest to the source image. Both resizes are bilinear, so here they
// are one set of weights for each axis, which is applied only inside the box.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "detect_task.h"

namespace yolo_deploy::detail {
namespace {

// A pixel's logit is the weighted sum of those at up to three positions along a window's axis.
struct Blend {
    std::array<int, 3> at;
    std::array<float, 3> weights;
};

// One axis of an image, from its own pixels to those of the prototypes.
struct Axis {
    int size, padding, resized;  // These are as in LetterboxTransform.
    int stride, unit;            // The input pixels in a prototype's pixel, and in an enlarged one.

    // Returns the blends for `count` pixels from `first`, in a window from `start` up to `end`.
    std::vector<Blend> blends(int first, int count, int start, int end) const {
        const int length = resized / unit;
        std::vector<Blend> blends(count);
        for (int i = 0; i < count; ++i) {
            const double enlarged =
                std::clamp((first + i + 0.5) * length / size - 0.5, 0.0, length - 1.0);
            const double before = std::floor(enlarged), share = enlarged - before;
            const auto in_prototypes = [&](double at) {
                return (padding + (at + 0.5) * unit) / stride - 0.5;
            };
            const double a = in_prototypes(before), b = in_prototypes(before + 1);
            for (int tap = 0; tap < 3; ++tap) {
                const int at = static_cast<int>(std::floor(a)) + tap;
                const auto weight = [&](double x) { return std::max(1 - std::abs(x - at), 0.0); };
                blends[i].at[tap] = std::clamp(at, start, end - 1) - start;
                blends[i].weights[tap] = (1 - share) * weight(a) + share * weight(b);
            }
        }
        return blends;
    }
};

// Returns the part of a mask that is inside its box, from its logits in a window around that box.
Mask resize_logits(const float* logits, const Window& window, const Detection& box,
                   const LetterboxTransform& image, int stride) {
    // A pixel belongs to a box if left <= column < right, and likewise for its row.
    const auto up = [](float edge) { return static_cast<int>(std::ceil(edge)); };
    const int left = up(box.left), top = up(box.top);
    const int width = up(box.right) - left, height = up(box.bottom) - top;
    const int window_width = window.right - window.left, window_height = window.bottom - window.top;
    if (std::min({width, height, window_width, window_height}) < 1) return {};

    int unit = stride;
    for (const int length : {image.left, image.top, image.resized_width, image.resized_height})
        unit = std::gcd(unit, length);
    const auto columns = Axis{image.width, image.left, image.resized_width, stride, unit}.blends(
        left, width, window.left, window.right);
    const auto rows = Axis{image.height, image.top, image.resized_height, stride, unit}.blends(
        top, height, window.top, window.bottom);

    // The columns come first, so that the pass over every pixel of the box can be vectorised.
    const std::size_t pitch = width;
    std::vector<float> widened(pitch * window_height);
    float* next = widened.data();
    for (int row = 0; row < window_height; ++row, logits += window_width)
        for (const auto& [at, weights] : columns)
            *next++ = weights[0] * logits[at[0]] + weights[1] * logits[at[1]] +
                      weights[2] * logits[at[2]];
    Mask mask{left, top, width, height, std::vector<std::uint8_t>(pitch * height)};
    std::uint8_t* out = mask.pixels.data();
    for (const auto [at, weights] : rows) {
        const float *a = &widened[at[0] * pitch], *b = &widened[at[1] * pitch],
                    *c = &widened[at[2] * pitch];
        for (std::size_t x = 0; x < pitch; ++x)
            out[x] = weights[0] * a[x] + weights[1] * b[x] + weights[2] * c[x] > 0;
        out += pitch;
    }
    return mask;
}

// Returns the pixels of the prototypes that can affect the mask of this row's box.
Window window_around(const ImageOutputs& outputs, std::size_t row) {
    const Spec& spec = outputs.network.spec;
    const int stride = spec.task_options.prototype_stride;
    const int margin = window_margin(outputs.transform, stride);
    const float* box = outputs.read<float>(kBoxesOutput, 4 * (row + 1)) + 4 * row;
    const auto edge = [&](float at, int shift, float size) {
        return static_cast<int>(std::clamp(std::floor(at / stride) + shift, 0.0f, size));
    };
    const int width = spec.prototype_width(), height = spec.prototype_height();
    const int left = edge(box[0], -margin, width), top = edge(box[1], -margin, height);
    return {left, top, std::max(edge(box[2], margin + 1, width), left),
            std::max(edge(box[3], margin + 1, height), top)};
}

std::size_t area(const Window& window) {
    return std::size_t{1} * (window.right - window.left) * (window.bottom - window.top);
}

// Returns the logits of this row's mask inside a window. `name` is the output with the prototypes.
std::vector<float> combine_prototypes(const ImageOutputs& outputs, const char* name,
                                      std::size_t row, const Window& window) {
    const Spec& spec = outputs.network.spec;
    const std::size_t count = spec.task_options.coefficients, width = spec.prototype_width();
    const std::size_t plane = width * spec.prototype_height(), columns = window.right - window.left;
    const float* own = outputs.read<float>(kCoefficientsOutput, (row + 1) * count) + row * count;
    const float* prototypes = outputs.read<float>(name, count * plane);
    std::vector<float> logits(area(window));
    for (int y = window.top; y < window.bottom; ++y) {
        float* out = logits.data() + (y - window.top) * columns;
        for (std::size_t channel = 0; channel < count; ++channel) {
            const float* in = prototypes + channel * plane + y * width + window.left;
            const float coefficient = own[channel];
            for (std::size_t x = 0; x < columns; ++x) out[x] += coefficient * in[x];
        }
    }
    return logits;
}

}  // namespace

void add_masks(const ImageOutputs& outputs, Detections& found) {
    const int stride = outputs.network.spec.task_options.prototype_stride;
    const bool has_prototypes = outputs.batch.count(kPrototypesOutput);
    // A GPU sends each window's logits, or the prototypes in their place if those are smaller.
    const bool is_cropped =
        !has_prototypes && *outputs.read<int>(kMaskWindows, 1) != kWholePrototypes;
    for (std::size_t row = 0, start = 0; row < found.size(); ++row) {
        const auto resize = [&](const float* logits, const Window& window) {
            found[row].mask = resize_logits(logits, window, found[row], outputs.transform, stride);
        };
        if (is_cropped) {
            const int* edges = outputs.read<int>(kMaskWindows, 4 * (row + 1)) + 4 * row;
            const Window window{edges[0], edges[1], edges[2], edges[3]};
            resize(outputs.read<float>(kMaskLogits, start + area(window)) + start, window);
            start += area(window);
        } else {
            const Window window = window_around(outputs, row);
            const char* name = has_prototypes ? kPrototypesOutput : kMaskLogits;
            resize(combine_prototypes(outputs, name, row, window).data(), window);
        }
    }
    const auto is_empty = [](const Detection& object) {
        const auto& pixels = object.mask.pixels;
        return std::find(pixels.begin(), pixels.end(), 1) == pixels.end();
    };
    found.erase(std::remove_if(found.begin(), found.end(), is_empty), found.end());
}

}  // namespace yolo_deploy::detail
