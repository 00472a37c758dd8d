// `fuzz-parsers RUNS SEED_FILE...` gives the parsers the same mutations of the seeds on every run.
// With YOLO_DEPLOY_LIBFUZZER, libFuzzer drives it instead. An input's first byte picks the parser,
// which may return or throw its own kind of error. Anything else is a fault.
#include <cstring>
#include <iostream>
#include <random>

#include "arguments.h"
#include "detect_task.h"
#include "files.h"
#include "jpeg.h"
#include "onnx_file.h"
#include "preprocessing.h"
#include "report.h"
#include "settings.h"

namespace {

using namespace yolo_deploy;
using namespace yolo_deploy::detail;

void require(bool holds) {
    if (!holds) std::abort();
}

struct Described final : Network {
    std::unique_ptr<Runner> make_runner() const override { return nullptr; }
};

// Reads a result from outputs that have the spec's sizes, and values that depend on `seed`.
void read_random_outputs(const Network& network, const Image& image, unsigned seed) {
    constexpr float kNumbers[] = {-1e30f, -3, 0, 0.5f, 1, 2.5f, 4, 7, 12, 16, 1e30f};
    std::minstd_rand random{seed};
    std::vector<std::vector<float>> memory;
    BatchOutputs outputs;
    for (const Output& output : network.spec.outputs) {
        if (output.values() > 10'000) return;
        std::vector<float>& values = memory.emplace_back(output.values());
        for (float& value : values) value = kNumbers[random() % std::size(kNumbers)];
        const int integer = output.name == kCountOutput ? random() % 8 : 0;
        if (output.type == DataType::int32)
            for (float& value : values) std::memcpy(&value, &integer, sizeof integer);
        outputs[output.name] = {values.data(), values.size()};
    }
    try {
        const DetectResult result = read_detections({network, outputs, 0, image});
        const ImageResult printed{"", image.width, image.height, result.detections, false};
        format_json(printed, network.spec.labels);
        format_table(printed, network.spec.labels);
    } catch (const Error&) {  // The values were refused, and not the spec.
    }
}

// Parses a spec's JSON. A spec that is accepted must be safe to preprocess an image with, and to
// read results by.
void description(std::string_view text) {
    Described network;
    const Spec& spec = network.spec = parse_spec(text, "file");
    if (spec.input_values() > 10'000) return;
    const unsigned char pixels[7 * 3 * 3] = {};
    const Image image = validate_image({pixels, 7, 3, 0});
    std::vector<float> input(spec.input_values());
    fill_input(image, spec, input.data());
    if (spec.task != Task::classify)
        read_random_outputs(network, image, std::hash<std::string_view>{}(text));
}

void labels(std::string_view text) { parse_labels(text, "file"); }

void onnx_file(std::string_view bytes) {
    std::string content{bytes};
    prepare_for_cpu(content, "file");
    require(content.size() <= 2 * bytes.size());
}

// The input has a count in one byte for each field, followed by the field's values.
template <class Settings>
void plugin_fields(std::string_view rest) {
    Settings settings;
    settings.for_each_field([&](const char*, auto& values) {
        if (rest.empty()) return;
        values.resize(std::min<std::size_t>(rest[0] & 0xFF, (rest.size() - 1) / 4));
        if (!values.empty()) std::memcpy(values.data(), &rest[1], 4 * values.size());
        rest.remove_prefix(1 + 4 * values.size());
    });
    try {
        settings.parameters();
    } catch (const std::invalid_argument& error) {
        throw Error(error.what());
    }
}

// The input is arguments with a zero byte between them. No path is opened.
void command_line(std::string_view text) {
    std::vector<std::string> words(1);
    for (const char letter : text)
        if (letter) words.back() += letter;
        else words.emplace_back();
    for (const std::string& source : parse_arguments(words).sources) {
        has_image_name(normalize_path(source));
        const ImageResult result{source, 1, 1, {{0, 0, 1, 1, 0.5f, 0}}, false};
        for (const char letter : format_json(result, {source})) require(letter >= ' ');
        require(format_table(result, {source}).find('\x1B') == std::string::npos);
    }
}

void jpeg(std::string_view bytes) { is_truncated_jpeg(bytes); }

constexpr void (*kParsers[])(std::string_view) = {
    description,  labels, onnx_file, plugin_fields<DecodeSettings>, plugin_fields<NmsSettings>,
    command_line, jpeg};

bool is_accepted(std::string_view input) {
    if (input.empty()) return false;
    try {
        kParsers[(input[0] & 0xFF) % std::size(kParsers)](input.substr(1));
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    is_accepted({reinterpret_cast<const char*>(data), size});
    return 0;
}

#ifndef YOLO_DEPLOY_LIBFUZZER
int main(int count, char** words) {
    constexpr char kFillers[] = {'\xFF', '\x7F', '\0', '9', '['};
    std::minstd_rand random;
    for (int file = 2; file < count; ++file) {
        const std::string seed = read_file(words[file], kMaxParsedBytes);
        std::cerr << words[file] << '\n';
        require(is_accepted(seed));  // Mutations of a refused seed would test little.
        for (int run = std::stoi(words[1]); run > 0; --run) {
            std::string text = seed;
            for (int edits = 1 + random() % 3; edits > 0 && text.size() > 1; --edits) {
                const std::size_t at = 1 + random() % (text.size() - 1), length = 1 + random() % 8;
                switch (random() % 6) {
                    case 0: text.resize(at); break;
                    case 1: text.erase(at, length); break;
                    case 2: text.insert(at, text.substr(random() % text.size(), length)); break;
                    case 3: text.replace(at, length, length, kFillers[random() % 5]); break;
                    default: text[at] ^= 1 << random() % 8;
                }
            }
            // The copy has no spare byte at its end, so AddressSanitizer sees any overrun.
            const std::vector<std::uint8_t> exact(text.begin(), text.end());
            LLVMFuzzerTestOneInput(exact.data(), exact.size());
        }
    }
}
#endif
