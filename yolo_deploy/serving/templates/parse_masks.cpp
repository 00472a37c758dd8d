// Gives DeepStream each box with its mask: a grid of probabilities that is stretched over the box.
// nvdsosd thresholds the grid before it enlarges it, so the grid has a value for each input pixel,
// and not only for each of the prototypes' larger pixels.

#include <cmath>
#include <memory>

#include "parser.h"

namespace {

// The two pixels of the prototypes that a mask's row or column lies between.
struct Neighbours {
    int low, high;
    float weight;  // This is the share of `high`.
};

// Returns the neighbours of each of a mask's rows or columns, for a bilinear resize.
std::vector<Neighbours> neighbours_along(float start, float length, unsigned input_size, int size) {
    std::vector<Neighbours> all(static_cast<std::size_t>(std::ceil(length)));
    for (std::size_t index = 0; index < all.size(); ++index) {
        const float centre = start + (index + 0.5f) * length / all.size();
        const float position = std::clamp(centre * size / input_size - 0.5f, 0.0f, size - 1.0f);
        const int low = static_cast<int>(position);
        all[index] = {low, std::min(low + 1, size - 1), position - low};
    }
    return all;
}

float blend(float low, float high, float weight) { return low + (high - low) * weight; }

// Computes an object's mask inside its box alone. Returns false if the mask is empty.
bool attach_mask(NvDsInferInstanceMaskInfo& object, const float* coefficients,
                 const NvDsInferLayerInfo& prototypes, const NvDsInferNetworkInfo& network) {
    const auto& dims = prototypes.inferDims.d;
    const int channels = dims[0], height = dims[1], width = dims[2];
    const auto columns = neighbours_along(object.left, object.width, network.width, width);
    const auto rows = neighbours_along(object.top, object.height, network.height, height);

    const int left = columns.front().low, span = columns.back().high + 1 - left;
    const int top = rows.front().low, bottom = rows.back().high + 1;
    std::vector<float> logits((bottom - top) * span);
    const auto* values = static_cast<const float*>(prototypes.buffer);
    for (int y = top; y < bottom; ++y) {
        float* sums = &logits[(y - top) * span];
        for (int channel = 0; channel < channels; ++channel) {
            const float* source = values + (channel * height + y) * width + left;
            for (int x = 0; x < span; ++x) sums[x] += coefficients[channel] * source[x];
        }
    }

    auto mask = std::make_unique<float[]>(rows.size() * columns.size());
    float* next = mask.get();
    bool has_pixels = false;
    for (const auto& row : rows) {
        const float* above = &logits[(row.low - top) * span];
        const float* below = &logits[(row.high - top) * span];
        for (const auto& column : columns) {
            const int low = column.low - left, high = column.high - left;
            const float logit = blend(blend(above[low], above[high], column.weight),
                                      blend(below[low], below[high], column.weight), row.weight);
            has_pixels |= logit > 0;
            *next++ = 1 / (1 + std::exp(-logit));
        }
    }
    if (!has_pixels) return false;
    object.mask_width = columns.size();
    object.mask_height = rows.size();
    object.mask_size = rows.size() * columns.size() * sizeof(float);
    object.mask = mask.release();  // nvinfer frees it with delete[].
    return true;
}

}  // namespace

extern "C" bool NvDsInferParseYoloDeploy(const Layers& layers, const NvDsInferNetworkInfo& network,
                                         const NvDsInferParseDetectionParams& settings,
                                         std::vector<NvDsInferInstanceMaskInfo>& objects) {
    const auto* coefficients = find_output(layers, "det_coefficients", FLOAT);
    const auto* prototypes = find_output(layers, "prototypes", FLOAT);
    if (!coefficients || !prototypes) return false;
    return for_each_box<NvDsInferInstanceMaskInfo>(layers, network, [&](int row, auto object) {
        // nvinfer would drop these objects itself, but without freeing their masks.
        if (object.classId >= settings.numClassesConfigured ||
            object.detectionConfidence < settings.perClassPreclusterThreshold[object.classId])
            return;
        const float* own =
            static_cast<const float*>(coefficients->buffer) + row * prototypes->inferDims.d[0];
        if (attach_mask(object, own, *prototypes, network)) objects.push_back(object);
    });
}

CHECK_CUSTOM_INSTANCE_MASK_PARSE_FUNC_PROTOTYPE(NvDsInferParseYoloDeploy);
