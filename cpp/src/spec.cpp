// Parses a stored spec. It comes from a file, so every size and choice in it is checked.
#include "spec.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "input_limits.h"
#include "parameters.h"

namespace yolo_deploy::detail {
namespace {

using nlohmann::json;

constexpr int kFormatVersion = 2;
constexpr int kMaxOutputs = 16, kMaxAxes = 7, kMaxOutputValues = 1 << 28;
// No valid description comes near these. Without them, 16 MiB of brackets would parse into 1 GB.
constexpr int kMaxJsonContainers = 1000, kMaxJsonValues = 10 * kMaxClasses;

// A message quotes the file, where one value can be megabytes long.
std::string shortened(const std::string& text) {
    return text.size() > 200 ? text.substr(0, 200) + "..." : text;
}

Error damaged(const std::string& source, const std::string& cause) {
    return Error("the model description in " + source + " is damaged (" + shortened(cause) +
                 "). Export it again.");
}

template <class Read>
auto read_json(std::string_view text, const std::string& source, Read read) {
    check_limit("the model description in " + source, text.size(), "bytes", kMaxSpecBytes);
    int containers = 0, values = 0;
    const auto count = [&](int, json::parse_event_t event, json&) {
        containers += event == json::parse_event_t::array_start ||
                      event == json::parse_event_t::object_start;
        if (containers > kMaxJsonContainers || ++values > kMaxJsonValues)
            throw damaged(source, "it has too many values for the limits of " +
                                      with_commas(kMaxClasses) + " classes and " +
                                      with_commas(kMaxHeads) + " heads");
        return true;
    };
    try {
        return read(json::parse(text, count), source);
    } catch (const json::exception& error) {
        throw damaged(source, error.what());
    }
}

// Reads the values of one JSON object, and refuses those that are out of range.
struct Reader {
    const json& fields;
    const std::string& source;

    float number(const char* key, int low, int high) const {
        const double value = fields.at(key).get<double>();
        if (value < low || value > high)
            throw damaged(source, std::string{key} + " must be between " + std::to_string(low) +
                                      " and " + std::to_string(high));
        return static_cast<float>(value);
    }

    int count(const char* key, const char* things, int limit) const {
        const json& value = fields.at(key);
        if (!value.is_number_unsigned() || value.get<std::uint64_t>() == 0)
            throw damaged(source, std::string{key} + " must be a whole number above 0");
        check_limit(source, value.get<std::uint64_t>(), things, limit);
        return value.get<int>();
    }

    // Returns a value's position in `choices`. One that a later version has added is refused.
    int choice(const char* key, std::initializer_list<std::string_view> choices) const {
        const auto value = fields.at(key).get<std::string>();
        const auto found = std::find(choices.begin(), choices.end(), value);
        if (found == choices.end())
            throw Error(source + " has the " + key + " '" + shortened(value) +
                        "', which this library does not know. Upgrade yolo-deploy.");
        return static_cast<int>(found - choices.begin());
    }
};

std::vector<std::string> read_labels(const json& labels, const std::string& source) {
    check_limit(source, labels.size(), "classes", kMaxClasses);
    auto names = labels.get<std::vector<std::string>>();
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    for (const std::string& name : names)
        check_limit(source, std::count_if(name.begin(), name.end(), starts_character),
                    "characters in a label", kMaxLabel);
    return names;
}

std::vector<Output> read_outputs(const json& entries, const std::string& source) {
    check_limit(source, entries.size(), "outputs", kMaxOutputs);
    std::vector<Output> outputs;
    for (const json& entry : entries) {
        const int type = Reader{entry, source}.choice("dtype", {"int32", "float32"});
        Output output{entry.at("name").get<std::string>(), static_cast<DataType>(type), {},
                      entry.at("per_box").get<bool>()};
        for (const json& side : entry.at("shape")) {
            if (!side.is_number_unsigned() || side.get<std::uint64_t>() == 0 ||
                side.get<std::uint64_t>() > kMaxOutputValues / output.values())
                throw damaged(source, "the shape of " + output.name + " is empty or too large");
            output.shape.push_back(side.get<int>());
            check_limit(source, output.shape.size(), "axes in an output", kMaxAxes);
        }
        if (output.shape.empty()) throw damaged(source, output.name + " has no shape");
        const auto is_namesake = [&](const Output& other) { return other.name == output.name; };
        if (std::any_of(outputs.begin(), outputs.end(), is_namesake))
            throw damaged(source, "two outputs are named " + output.name);
        outputs.push_back(std::move(output));
    }
    return outputs;
}

TaskOptions read_task_options(const Reader& read, const Spec& spec) {
    TaskOptions options;
    if (spec.task == Task::segment) {
        options.coefficients = read.count("coefficients", "mask coefficients", kMaxOutputValues);
        options.prototype_stride = read.count("prototype_stride", "pixels in a prototype's pixel",
                                              std::min(spec.width, spec.height));
    } else if (spec.task == Task::pose) {
        options.keypoints = read.count("keypoints", "keypoints", kMaxOutputValues);
        options.keypoint_values = read.count("values", "values in a keypoint", 3);
        if (options.keypoint_values < 2) throw damaged(read.source, "a keypoint has one value");
    }
    return options;
}

// Results are read, and kernels are launched, by the sizes that the task's options give.
void check_task_outputs(const Spec& spec, const std::string& source) {
    for (const Output& needed : task_outputs(spec)) {
        // A shape that depends on labels which are still to be read is checked when it is used.
        const auto is_needed = [&](const Output& output) {
            return output.name == needed.name && output.type == needed.type &&
                   (output.shape == needed.shape || needed.shape[0] == 0) &&
                   output.per_box == needed.per_box;
        };
        if (std::none_of(spec.outputs.begin(), spec.outputs.end(), is_needed))
            throw spec_mismatch(source, "a " + needed.name);
    }
}

// Fills in what formats 1 and 1.1 did not store. Their detectors always had NMS.
void migrate_format_1(Spec& spec) {
    spec.nms = true;
    spec.outputs = task_outputs(spec);
}

Spec read_spec(const json& fields, const std::string& source) {
    const double format = fields.at("format").get<double>();
    if (format > kFormatVersion)
        throw Error(source + " has format " + fields.at("format").dump() +
                    ", and this library reads up to " + std::to_string(kFormatVersion) +
                    ". Upgrade yolo-deploy.");
    const Reader read{fields, source}, thresholds{fields.at("thresholds"), source};
    Spec spec;
    spec.task =
        static_cast<Task>(read.choice("task", {"detect", "segment", "pose", "obb", "classify"}));
    const json& heads = fields.at("heads");
    check_limit(source, heads.size(), "heads", kMaxHeads);
    for (const json& head : heads)
        check_limit(source, head.at("anchors").size(), "anchors in a head", kMaxAnchors);
    spec.name = fields.at("name").get<std::string>();
    spec.width = read.count("width", "pixels a side", kMaxSide);
    spec.height = read.count("height", "pixels a side", kMaxSide);
    spec.labels = read_labels(fields.at("labels"), source);
    spec.color = static_cast<Color>(read.choice("color", {"rgb", "bgr", "gray"}));
    spec.resize_mode = static_cast<ResizeMode>(
        read.choice("fit", {"stretch", "letterbox", "rounded-letterbox", "corner", "crop",
                            "antialiased-crop"}));
    if (spec.resize_mode >= ResizeMode::crop && spec.task != Task::classify)
        throw damaged(source, "only a classifier crops its images");
    // These wide bounds only keep the network's input finite.
    spec.pixel_scale = read.number("pixel_scale", 0, 65536);
    spec.pad_value = read.number("pad_value", -65536, 65536);
    if (!fields.at("max_detections").is_null())
        spec.max_detections = read.count("max_detections", "detections", kMaxDetections);
    spec.thresholds = {thresholds.number("confidence", 0, 1), thresholds.number("iou", 0, 1),
                       thresholds.fields.at("agnostic").get<bool>() ? 1.0f : 0.0f};
    if (format < 2) {
        if (spec.task != Task::detect && spec.task != Task::classify)
            throw damaged(source, "its task is newer than its format");
        migrate_format_1(spec);
    } else {
        spec.nms = fields.at("nms").get<bool>();
        spec.outputs = read_outputs(fields.at("outputs"), source);
        spec.task_options = read_task_options({fields.at("task_options"), source}, spec);
    }
    check_task_outputs(spec, source);
    if (!spec.nms) spec.thresholds[1] = 1;  // No overlap exceeds an IoU of 1.
    return spec;
}

}  // namespace

Spec parse_spec(std::string_view text, const std::string& source) {
    return read_json(text, source, read_spec);
}

std::vector<std::string> parse_labels(std::string_view text, const std::string& source) {
    return read_json(text, source, read_labels);
}

}  // namespace yolo_deploy::detail
