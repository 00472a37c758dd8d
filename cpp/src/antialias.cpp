// Resizes and crops an image as Ultralytics' classifiers need, with the pixels of Pillow's bilinear
// filter. Unlike OpenCV's, that filter widens as the image shrinks, so it reads every pixel.
#include <algorithm>
#include <cmath>

#include "pixels.h"
#include "preprocessing.h"

namespace yolo_deploy::detail {
namespace {

using Bytes = std::vector<unsigned char>;

constexpr int kWeightBits = 22, kHalf = 1 << (kWeightBits - 1);

// The weights of a run of source pixels, in one pixel of the result.
struct Filter {
    int first;
    std::vector<int> weights;
};

// Returns the filters for the middle `kept` pixels of an axis that is resized from `size`.
std::vector<Filter> filters(int size, long long resized, int kept) {
    const double scale = 1.0 * size / resized, radius = std::max(scale, 1.0);
    const double start = std::nearbyint((resized - kept) / 2.0);
    std::vector<Filter> filters;
    for (int index = 0; index < kept; ++index) {
        const double centre = (start + index + 0.5) * scale;
        const auto weight = [&](int at) {
            return std::max(1 - std::abs((at - centre + 0.5) * (1 / radius)), 0.0);
        };
        const int first = std::max(static_cast<int>(centre - radius + 0.5), 0);
        const int end = std::min(static_cast<int>(centre + radius + 0.5), size);
        double sum = 0;
        for (int at = first; at < end; ++at) sum += weight(at);
        std::vector<int> weights;
        for (int at = first; at < end; ++at)
            weights.push_back(static_cast<int>(weight(at) / sum * (1 << kWeightBits) + 0.5));
        filters.push_back({first, std::move(weights)});
    }
    return filters;
}

// Filters one axis into packed BGR, and keeps `others` pixels of the other axis.
template <bool kAlongX, class Read>
Bytes apply(const std::vector<Filter>& filters, int others, Read read) {
    const int filtered = filters.size();
    const int width = kAlongX ? filtered : others, height = kAlongX ? others : filtered;
    Bytes result(std::size_t{3} * width * height);
    unsigned char* out = result.data();
    for (int y = 0; y < height; ++y)
        for (int x = 0; x < width; ++x) {
            const Filter& filter = filters[kAlongX ? x : y];
            // The sums are wide, since millions of rounded weights can add up to well over one.
            std::int64_t sums[3] = {kHalf, kHalf, kHalf};
            int at = filter.first;
            for (const int weight : filter.weights) {
                for (int c = 0; c < 3; ++c)
                    sums[c] += weight * (kAlongX ? read(y, at, c) : read(at, x, c));
                ++at;
            }
            for (const auto sum : sums) *out++ = std::min<std::int64_t>(sum >> kWeightBits, 255);
        }
    return result;
}

// Filters both axes. The first pass covers only the pixels that the second reads.
template <bool kXFirst>
Bytes apply_both(const ResizeSource& source, const std::vector<Filter>& first,
                 const std::vector<Filter>& second) {
    const int start = second.front().first;
    const int count = second.back().first + second.back().weights.size() - start;
    const int top = kXFirst ? start : 0, left = kXFirst ? 0 : start;
    const Bytes between = apply<kXFirst>(
        first, count, [&](int y, int x, int c) { return sample(source, top + y, left + x, c); });
    const std::size_t width = kXFirst ? first.size() : count;
    return apply<!kXFirst>(second, first.size(), [&](int y, int x, int c) {
        return between[3 * ((y - top) * width + (x - left)) + c];
    });
}

}  // namespace

Bytes antialiased_crop(const Image& image, const Spec& spec) {
    // The short side is resized to a square input. Any other input gets the whole image, stretched.
    const auto resized = [&](long long size, long long kept) {
        return spec.width == spec.height ? size * kept / std::min(image.width, image.height) : kept;
    };
    const auto width = resized(image.width, spec.width);
    const auto height = resized(image.height, spec.height);
    const auto columns = filters(image.width, width, spec.width);
    const auto rows = filters(image.height, height, spec.height);
    const ResizeSource source = make_resize_source(image, spec);
    // Each pass rounds to 8 bits, so their order matters. This is how Pillow 13 chooses it.
    if (image.height - height > std::max(2 * (image.width - width), 0LL))
        return apply_both<false>(source, rows, columns);
    return apply_both<true>(source, columns, rows);
}

}  // namespace yolo_deploy::detail
