// The file keeps the form that TensorRT likes. The two rewrites here are the twins of those in
// yolo_deploy/graph/cpu.py: FP16 -> FP32, and Mish's algebraic form.
#include "onnx_file.h"

#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "message.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {
namespace {

// Field numbers, from onnx.proto.
namespace model { enum { kGraph = 7, kMetadata = 14 }; }
namespace entry { enum { kKey = 1, kValue = 2 }; }
namespace graph { enum { kNode = 1, kInitializer = 5, kValueInfo = 13 }; }
namespace node { enum { kInput = 1, kOutput = 2, kOperator = 4, kAttribute = 5 }; }
namespace attribute { enum { kName = 1, kInteger = 3, kTensor = 5 }; }
namespace tensor { enum { kSides = 1, kType = 2, kName = 8, kRawData = 9 }; }
namespace value { enum { kType = 2, kTensorType = 1, kElementType = 1 }; }
constexpr std::uint64_t kFloat = 1, kHalf = 10;

using Names = std::vector<std::string>;

float half_to_float(std::uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? fraction * 0x1p-24f
                                       : (1024 + fraction) * 0x1p-25f * (1 << exponent);
    return bits >> 15 ? -size : size;
}

bool widen_type(Message& holder, int number) {
    if (holder.integer(number) != kHalf) return false;
    holder.set(number, kFloat);
    return true;
}

bool widen_tensor(Message& values) {
    if (!widen_type(values, tensor::kType)) return false;
    const std::string_view halves = values.bytes(tensor::kRawData);
    std::string floats(2 * halves.size(), '\0');
    for (std::size_t i = 0; i < halves.size() / 2; ++i) {
        std::uint16_t bits;
        std::memcpy(&bits, &halves[2 * i], sizeof bits);
        const float wide = half_to_float(bits);
        std::memcpy(&floats[4 * i], &wide, sizeof wide);
    }
    values.set(tensor::kRawData, std::move(floats));
    return true;
}

// FP32 arithmetic on the rounded weights, which is how a CPU runs an FP16 file fastest. Older
// runtimes also compute an INT8 file's FP16 Q/DQ nodes wrongly.
bool to_fp32(Message& network) {
    const bool weights = network.edit(graph::kInitializer, widen_tensor);
    const bool nodes = network.edit(graph::kNode, [](Message& step) {
        const bool is_cast = step.bytes(node::kOperator) == "Cast";
        return step.edit(node::kAttribute, [=](Message& setting) {
            return is_cast && setting.bytes(attribute::kName) == "to"
                       ? widen_type(setting, attribute::kInteger)
                       : setting.edit(attribute::kTensor, widen_tensor);
        });
    });
    const bool types = network.edit(graph::kValueInfo, [](Message& info) {
        return info.edit(value::kType, [](Message& type) {
            return type.edit(value::kTensorType,
                             [](Message& kind) { return widen_type(kind, value::kElementType); });
        });
    });
    return weights || nodes || types;
}

std::string add_constant(Message& network, const std::string& name, float number) {
    Message list;
    list.add(tensor::kSides, 1).add(tensor::kType, kFloat);
    list.add(tensor::kName, "yolo_deploy/" + name);
    list.add(tensor::kRawData, std::string(reinterpret_cast<char*>(&number), sizeof number));
    network.add(graph::kInitializer, list.encode());
    return std::string{list.bytes(tensor::kName)};
}

// tanh(softplus(x)) -> 1 - 2 / ((1 + e^x)^2 + 1). Overflow gives the right limit, 1.
bool algebraic_mish(Message& network) {
    const Message original = network;  // Keeps alive the nodes that the views point into.
    const auto steps = original.repeated(graph::kNode);
    std::map<std::string_view, std::string_view> softplus_input;
    std::set<std::string_view> needed;
    for (const auto encoded : steps) {
        const Message step{encoded};
        const auto kind = step.bytes(node::kOperator);
        if (kind == "Softplus")
            softplus_input[step.bytes(node::kOutput)] = step.bytes(node::kInput);
        if (kind != "Tanh")
            for (const auto input : step.repeated(node::kInput)) needed.insert(input);
    }
    for (const auto name : needed) softplus_input.erase(name);
    if (softplus_input.empty()) return false;

    const auto one = add_constant(network, "one", 1);
    const auto two = add_constant(network, "two", 2);
    const auto add = [&](const char* kind, const Names& inputs, const std::string& output) {
        Message step;
        for (const auto& name : inputs) step.add(node::kInput, name);
        step.add(node::kOutput, output).add(node::kOperator, kind);
        network.add(graph::kNode, step.encode());
        return output;
    };
    network.remove(graph::kNode);
    for (const auto encoded : steps) {
        const Message step{encoded};
        const std::string y{step.bytes(node::kOutput)};
        const auto x = softplus_input.find(step.bytes(node::kInput));
        if (x != softplus_input.end()) {
            const auto power = add("Exp", {std::string{x->second}}, y + "/power");
            const auto base = add("Add", {power, one}, y + "/base");
            const auto sum = add("Add", {add("Mul", {base, base}, y + "/square"), one}, y + "/sum");
            add("Sub", {one, add("Div", {two, sum}, y + "/share")}, y);
        } else if (!softplus_input.count(y)) {
            network.add(graph::kNode, std::string{encoded});
        }
    }
    return true;
}

bool tune(Message& network) {
    const bool widened = to_fp32(network), simplified = algebraic_mish(network);
    return widened || simplified;
}

Spec stored_spec(const Message& file, const std::string& source) {
    if (file.bytes(model::kGraph).empty()) throw MalformedMessage{};
    for (const auto encoded : file.repeated(model::kMetadata))
        if (const Message item{encoded}; item.bytes(entry::kKey) == "yolo_deploy")
            return parse_spec(item.bytes(entry::kValue), source);
    throw Error(source + " has no yolo-deploy description of its heads and preprocessing. " +
                "Give it one with `yolo-deploy export " + source + "`.");
}

}  // namespace

Spec prepare_for_cpu(std::string& content, const std::string& source) {
    try {
        Message file{content};
        Spec spec = stored_spec(file, source);
        if (file.edit(model::kGraph, tune)) content = file.encode();
        return spec;
    } catch (const MalformedMessage&) {
        throw Error(source + " is not an ONNX file, or is cut short. Copy or make it again.");
    }
}

}  // namespace yolo_deploy::detail
