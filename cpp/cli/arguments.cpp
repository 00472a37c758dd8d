#include "arguments.h"

#include <algorithm>
#include <iostream>
#include <sstream>

#include "files.h"
#include "report.h"

namespace fs = std::filesystem;

namespace {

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

}  // namespace

Arguments parse_arguments(const std::vector<std::string>& words) {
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
        else if (option == "--top") given.top = parse_number<int>(option, value());
        else if (option == "--threads") given.options.threads = parse_number<int>(option, value());
        else if (option == "--device") given.options.device = gpu_ordinal(given.device = value());
        else throw UsageError("there is no option " + *word + ".");
    }
    if (given.help) return given;
    if (given.top && *given.top < 1) throw UsageError("--top must be at least 1.");
    if (given.sources.size() < 2) throw UsageError("name an artifact and at least one image.");
    if (std::count(given.sources.begin(), given.sources.end(), ""))
        throw UsageError("a path is empty.");
    given.artifact = given.sources.front();
    given.sources.erase(given.sources.begin());
    return given;
}

fs::path normalize_path(const fs::path& path) {
    fs::path result;
    for (const auto& part : path)
        if (!part.empty() && part != ".") result /= part;
    return result.empty() ? "." : result;
}

// Hidden files include the ._photo.jpg files that macOS leaves, which are not images.
bool has_image_name(const fs::path& path) {
    const std::string suffix = yolo_deploy::detail::lower_suffix(path);
    return !suffix.empty() && path.filename().string()[0] != '.' &&
           (kImageSuffixes + std::string{","}).find(suffix + ",") != std::string::npos;
}

std::vector<fs::path> find_images(const std::vector<std::string>& sources) {
    // A path that cannot be examined counts as a file, and is reported when its turn comes.
    const auto is_folder = [](const fs::path& path) {
        std::error_code unknown;
        return fs::is_directory(path, unknown);
    };
    std::vector<fs::path> found;
    for (const auto& source : sources) {
        if (!is_folder(source)) {
            found.push_back(normalize_path(source));
            continue;
        }
        const auto first = static_cast<std::ptrdiff_t>(found.size());
        std::error_code error;
        std::size_t subfolders = 0, other_files = 0;
        for (const fs::path& path : fs::directory_iterator{source, error}) {
            if (is_folder(path)) ++subfolders;
            else if (has_image_name(path)) found.push_back(normalize_path(path));
            else ++other_files;
        }
        if (error) throw yolo_deploy::detail::unreadable(source, error);
        if (found.begin() + first == found.end())
            throw yolo_deploy::Error(source + " holds no images. Its subfolders are not searched.");
        if (subfolders || other_files)
            std::cerr << printable(source) << ": Passed over " << subfolders
                      << " subfolder(s), and " << other_files
                      << " file(s) that are hidden or not named as images.\n";
        std::sort(found.begin() + first, found.end());
    }
    return found;
}
