// yolo-detect: `yolo-deploy detect` for images, with no Python.
#include <iostream>
#include <sstream>
#include <yolo_deploy.hpp>

#include "images.h"
#include "report.h"

namespace {

using yolo_deploy::Error;

constexpr const char* kUsage = R"(usage: yolo-detect ARTIFACT IMAGE... [options]

Find the objects in images. ARTIFACT is an exported .onnx file or an engine, and an IMAGE may be
a folder. Thresholds default to the model's.

  --conf C          Keep scores above this.
  --iou I           Suppress overlaps above this.
  --[no-]agnostic   Let boxes of different classes suppress each other.
  --json            Print one JSON line an image.
  --device cuda:N   The GPU for an engine.
  --trust-engine    Let an engine run the native code that it embeds.
)";

struct UsageError : Error {
    using Error::Error;
};

struct Arguments {
    std::string artifact;
    std::vector<std::string> sources;
    yolo_deploy::Thresholds thresholds;
    yolo_deploy::ModelOptions options;
    std::string device;
    bool json = false, help = false;
};

template <class Number>
Number parse_number(const std::string& option, const std::string& text) {
    std::istringstream stream{text};
    Number number{};
    if (!(stream >> number) || !stream.eof())
        throw UsageError(option + " cannot be '" + text + "'.");
    return number;
}

int gpu_ordinal(const std::string& device) {
    if (device.empty() || device == "cpu" || device == "cuda") return 0;
    return parse_number<int>("--device", device.substr(device.rfind("cuda:", 0) == 0 ? 5 : 0));
}

Arguments parse(const std::vector<std::string>& words) {
    Arguments given;
    bool only_paths = false;
    for (auto word = words.begin(); word != words.end(); ++word) {
        const std::size_t equals = word->find('=');
        const std::string option = word->substr(0, equals);
        const auto value = [&] {
            if (equals != std::string::npos) return word->substr(equals + 1);
            if (++word == words.end()) throw UsageError(option + " needs a value.");
            return *word;
        };
        const auto threshold = [&] { return parse_number<float>(option, value()); };
        if (only_paths || word->rfind('-', 0) != 0) given.sources.push_back(*word);
        else if (*word == "--") only_paths = true;
        else if (*word == "-h" || *word == "--help") given.help = true;
        else if (*word == "--json") given.json = true;
        else if (*word == "--agnostic") given.thresholds.agnostic = true;
        else if (*word == "--no-agnostic") given.thresholds.agnostic = false;
        else if (*word == "--trust-engine") given.options.trust_engine = true;
        else if (option == "--conf") given.thresholds.confidence = threshold();
        else if (option == "--iou") given.thresholds.iou = threshold();
        else if (option == "--device") given.options.device = gpu_ordinal(given.device = value());
        else throw UsageError("there is no option " + *word + ".");
    }
    if (given.help) return given;
    if (given.sources.size() < 2) throw UsageError("name an artifact and at least one image.");
    given.artifact = given.sources.front();
    given.sources.erase(given.sources.begin());
    return given;
}

void complain(const std::string& problem) { std::cerr << "error: " << printable(problem) << '\n'; }

// An image that fails is reported, the rest are done, and the exit status says so.
int detect(const Arguments& given) {
    const auto paths = find_images(given.sources);
    const yolo_deploy::Model model{given.artifact, given.options};
    if (!given.device.empty() && (given.device != "cpu") != model.on_gpu())
        throw Error(given.artifact + " cannot run on " + given.device +
                    ": here an .onnx file runs on the CPU, and an engine on a GPU.");
    yolo_deploy::Detector detector{model, given.thresholds};

    std::size_t failures = 0;
    for (auto path = paths.begin(); path != paths.end();) {
        std::vector<cv::Mat> decoded;
        std::vector<yolo_deploy::Image> images;
        std::vector<std::string> names;
        for (; path != paths.end() && static_cast<int>(images.size()) < model.batch(); ++path) {
            try {
                const cv::Mat& image = decoded.emplace_back(read_image(*path));
                images.emplace_back(image.data, image.cols, image.rows, image.step[0]);
                names.push_back(path->string());
            } catch (const Error& error) {
                complain(error.what());
                ++failures;
            }
        }
        const auto found = detector.detect(images);
        for (std::size_t i = 0; i < found.size(); ++i) {
            const Result result{names[i], images[i].width, images[i].height, found[i]};
            std::cout << (given.json ? json_line : table)(result, model) << std::endl;
        }
        if (!std::cout) throw Error("the results cannot be written to standard output.");
    }
    if (failures)
        complain(std::to_string(failures) + " of " + std::to_string(paths.size()) +
                 " images failed.");
    return failures ? 1 : 0;
}

}  // namespace

int main(int count, char** words) {
    try {
        const Arguments given = parse({words + 1, words + count});
        if (!given.help) return detect(given);
        std::cout << kUsage;
        return 0;
    } catch (const UsageError& error) {
        complain(std::string{error.what()} + " See yolo-detect --help.");
        return 2;
    } catch (const std::exception& error) {
        complain(error.what());
        return 1;
    }
}
