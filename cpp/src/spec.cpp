#include "spec.h"

#include <nlohmann/json.hpp>

#include "parameters.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {
namespace {

using nlohmann::json;

constexpr int kMaxSide = 8192;

Error damaged(const std::string& source, const std::string& cause) {
    return Error("the model description in " + source + " is damaged (" + cause +
                 "). Export it again.");
}

struct Reader {
    const json& fields;
    const std::string& source;

    double number(const char* key, int low, int high) const {
        const double value = fields.at(key).get<double>();
        if (value < low || value > high)
            throw damaged(source, std::string{key} + " must be between " + std::to_string(low) +
                                      " and " + std::to_string(high));
        return value;
    }

    // The position of a value among `choices`. A later version's is refused, and never misread.
    int choice(const char* key, std::initializer_list<std::string_view> choices) const {
        const auto value = fields.at(key).get<std::string>();
        const auto found = std::find(choices.begin(), choices.end(), value);
        if (found == choices.end())
            throw Error(source + " has the " + key + " '" + value +
                        "', which this library does not know. Upgrade yolo-deploy.");
        return static_cast<int>(found - choices.begin());
    }
};

Spec read_spec(const json& fields, const std::string& source) {
    if (fields.at("format").get<double>() > kFormatVersion)
        throw Error(source + " has format " + fields.at("format").dump() +
                    ", and this library reads up to " + std::to_string(kFormatVersion) +
                    ". Upgrade yolo-deploy.");
    const Reader read{fields, source}, thresholds{fields.at("thresholds"), source};
    if (read.choice("task", {"detect", "classify"}) != 0)
        throw Error(source + " is a classifier, so it finds no boxes. Use `yolo-deploy classify`.");
    Spec spec;
    spec.name = fields.at("name").get<std::string>();
    spec.width = static_cast<int>(read.number("width", 1, kMaxSide));
    spec.height = static_cast<int>(read.number("height", 1, kMaxSide));
    spec.labels = fields.at("labels").get<std::vector<std::string>>();
    spec.color = static_cast<Color>(read.choice("color", {"rgb", "bgr", "gray"}));
    spec.fit = static_cast<Fit>(
        read.choice("fit", {"stretch", "letterbox", "rounded-letterbox", "corner"}));
    spec.pixel_scale = fields.at("pixel_scale").get<float>();
    spec.pad_value = fields.at("pad_value").get<float>();
    spec.max_detections = static_cast<int>(read.number("max_detections", 1, kMaxDetections));
    spec.thresholds = {static_cast<float>(thresholds.number("confidence", 0, 1)),
                       static_cast<float>(thresholds.number("iou", 0, 1)),
                       thresholds.fields.at("agnostic").get<bool>() ? 1.0f : 0.0f};
    return spec;
}

}  // namespace

Spec parse_spec(std::string_view text, const std::string& source) {
    try {
        return read_spec(json::parse(text), source);
    } catch (const json::exception& error) {
        throw damaged(source, error.what());
    }
}

std::vector<std::string> parse_labels(std::string_view text, const std::string& source) {
    try {
        return json::parse(text).get<std::vector<std::string>>();
    } catch (const json::exception& error) {
        throw damaged(source, error.what());
    }
}

}  // namespace yolo_deploy::detail
