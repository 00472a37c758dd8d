// The yolo-detect program, which does what `yolo-deploy detect` and `classify` do for images,
// without Python.
#include <clocale>
#include <iostream>
#include <yolo_deploy.hpp>

#include "arguments.h"
#include "images.h"
#include "report.h"

namespace {

using yolo_deploy::Error;
using yolo_deploy::Model;

constexpr const char* kUsage = R"(usage: yolo-detect ARTIFACT IMAGE... [options]

Find the objects in images, or with a classifier name their classes. ARTIFACT is an exported .onnx
file or an engine, and an IMAGE may be a folder. Thresholds default to the model's. It only prints:
for images with the objects drawn, use `yolo-deploy detect --save`.

  --conf C          Keep scores above this.
  --iou I           Suppress overlaps above this.
  --[no-]agnostic   Let boxes of different classes suppress each other.
  --top K           How many of a classifier's classes to show. The default is 5.
  --json            Print one JSON line an image, with any masks and keypoints.
  --device cuda:N   The GPU for an engine.
  --threads N       The CPU threads for an .onnx file.
  --trust-engine    Let an engine run the native code that it embeds.
)";

void print_error(const std::string& problem) {
    std::cerr << "error: " << printable(problem) << '\n';
}

using Images = std::vector<yolo_deploy::Image>;
using Names = std::vector<std::string>;
using Paths = std::vector<std::filesystem::path>;

// Calls run(images, names) for each batch, and returns the number of images that failed. Those are
// reported, and the other images still run.
template <class Run>
std::size_t for_each_batch(const Paths& paths, int batch, Run run) {
    std::size_t failures = 0;
    for (auto path = paths.begin(); path != paths.end();) {
        std::vector<cv::Mat> decoded;
        Images images;
        Names names;
        for (; path != paths.end() && static_cast<int>(images.size()) < batch; ++path) {
            try {
                const cv::Mat& image = decoded.emplace_back(read_image(*path));
                images.emplace_back(image.data, image.cols, image.rows, image.step[0]);
                names.push_back(path->string());
            } catch (const Error& error) {
                print_error(error.what());
                ++failures;
            }
        }
        run(images, names);
        if (!std::cout) throw Error("the results cannot be written. Is the disk full?");
    }
    return failures;
}

template <class Result>
void print(const Result& result, const Model& model, bool as_json) {
    const auto& labels = model.labels();
    std::cout << (as_json ? format_json(result, labels) : format_table(result, labels))
              << std::endl;
}

// These print each image's result, and return the number of images that failed.
std::size_t detect(const Model& model, const Paths& paths, const Arguments& given) {
    if (given.top) throw Error(given.artifact + " is not a classifier, so --top does not apply.");
    yolo_deploy::Detector detector{model, given.thresholds};
    std::size_t truncated = 0;
    const auto run = [&](const Images& images, const Names& names) {
        auto found = detector.detect(images);
        for (std::size_t i = 0; i < found.size(); ++i) {
            const ImageResult result{names[i], images[i].width, images[i].height,
                                     std::move(found[i]), detector.truncated(i)};
            truncated += result.truncated;
            print(result, model, given.json);
        }
    };
    const std::size_t failures = for_each_batch(paths, model.batch(), run);
    if (truncated)
        std::cerr << truncated << " of " << paths.size() << " images reached the limit on boxes, "
                  << "so weaker ones may be missing. Raise it with --max-det in "
                  << "`yolo-deploy export` or `build`.\n";
    return failures;
}

std::size_t classify(const Model& model, const Paths& paths, const Arguments& given) {
    if (const auto& [confidence, iou, agnostic] = given.thresholds; confidence || iou || agnostic)
        throw Error(given.artifact +
                    " is a classifier, so --conf, --iou and --agnostic do not apply.");
    yolo_deploy::Classifier classifier{model};
    return for_each_batch(paths, model.batch(), [&](const Images& images, const Names& names) {
        auto results = classifier.classify(images);
        for (std::size_t i = 0; i < results.size(); ++i)
            print(ImageClasses{names[i], images[i].width, images[i].height, std::move(results[i]),
                               given.top.value_or(5)},
                  model, given.json);
    });
}

// Returns the exit status, which is 1 if any image failed.
int run(const Arguments& given) {
    const Paths paths = find_images(given.sources);
    const Model model{given.artifact, given.options};
    if (!given.device.empty() && (given.device != "cpu") != model.on_gpu())
        throw Error(given.artifact + " cannot run on " + given.device +
                    ": here an .onnx file runs on the CPU, and an engine on a GPU.");
    const bool is_classifier = model.task() == yolo_deploy::Task::classify;
    const std::size_t failures = (is_classifier ? classify : detect)(model, paths, given);
    if (failures)
        print_error(std::to_string(failures) + " of " + std::to_string(paths.size()) +
                    " images failed.");
    return failures ? 1 : 0;
}

}  // namespace

int main(int count, char** words) {
    std::setlocale(LC_CTYPE, "C.UTF-8");  // Labels are UTF-8, whatever the user's locale.
    try {
        const Arguments given = parse_arguments({words + 1, words + count});
        if (!given.help) return run(given);
        std::cout << kUsage;
        return 0;
    } catch (const UsageError& error) {
        print_error(std::string{error.what()} + " See yolo-detect --help.");
        return 2;
    } catch (const std::exception& error) {
        print_error(error.what());
        return 1;
    }
}
