// The yolo-detect program, which does what `yolo-deploy detect` does for images, without Python.
#include <clocale>
#include <iostream>
#include <yolo_deploy.hpp>

#include "arguments.h"
#include "images.h"
#include "report.h"

namespace {

using yolo_deploy::Error;

constexpr const char* kUsage = R"(usage: yolo-detect ARTIFACT IMAGE... [options]

Find the objects in images. ARTIFACT is an exported .onnx file or an engine, and an IMAGE may be
a folder. Thresholds default to the model's. It only prints: for images with the boxes drawn,
use `yolo-deploy detect --save`.

  --conf C          Keep scores above this.
  --iou I           Suppress overlaps above this.
  --[no-]agnostic   Let boxes of different classes suppress each other.
  --json            Print one JSON line an image.
  --device cuda:N   The GPU for an engine.
  --threads N       The CPU threads for an .onnx file.
  --trust-engine    Let an engine run the native code that it embeds.
)";

void print_error(const std::string& problem) {
    std::cerr << "error: " << printable(problem) << '\n';
}

// Prints each image's detections, and returns the exit status. An image that fails is reported and
// makes the status 1, but the other images still run.
int detect(const Arguments& given) {
    const auto paths = find_images(given.sources);
    const yolo_deploy::Model model{given.artifact, given.options};
    if (!given.device.empty() && (given.device != "cpu") != model.on_gpu())
        throw Error(given.artifact + " cannot run on " + given.device +
                    ": here an .onnx file runs on the CPU, and an engine on a GPU.");
    yolo_deploy::Detector detector{model, given.thresholds};

    std::size_t failures = 0, truncated = 0;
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
                print_error(error.what());
                ++failures;
            }
        }
        const auto found = detector.detect(images);
        for (std::size_t i = 0; i < found.size(); ++i) {
            const ImageResult result{names[i], images[i].width, images[i].height, found[i],
                                detector.truncated(i)};
            truncated += result.truncated;
            const auto format = given.json ? format_json : format_table;
            std::cout << format(result, model.labels()) << std::endl;
        }
        if (!std::cout) throw Error("the results cannot be written. Is the disk full?");
    }
    if (truncated)
        std::cerr << truncated << " of " << paths.size() << " images reached the limit on boxes, "
                  << "so weaker ones may be missing. Raise it with --max-det in "
                  << "`yolo-deploy export` or `build`.\n";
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
        if (!given.help) return detect(given);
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
