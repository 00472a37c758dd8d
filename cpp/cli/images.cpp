#include "images.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <opencv2/imgcodecs.hpp>
#include <sstream>
#include <yolo_deploy.hpp>

namespace fs = std::filesystem;
using yolo_deploy::Error;

namespace {

const std::string kSuffixes = ".bmp, .jpeg, .jpg, .png, .ppm, .tif, .tiff, .webp, .jfif, .pgm";

// As Python writes a path: with no "." parts or doubled slashes.
fs::path tidy(const fs::path& path) {
    fs::path result;
    for (const auto& part : path)
        if (!part.empty() && part != ".") result /= part;
    return result.empty() ? "." : result;
}

// Hidden files include the ._photo.jpg twins that macOS leaves, which are not images.
bool is_image(const fs::directory_entry& entry) {
    std::string suffix = entry.path().extension().string();
    for (char& letter : suffix)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return !suffix.empty() && (kSuffixes + ",").find(suffix + ",") != std::string::npos &&
           entry.path().filename().string()[0] != '.' && !entry.is_directory();
}

// Before 4.11, OpenCV decodes half of a cut JPEG without a word.
bool is_cut_jpeg(const std::string& file) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(file[at]); };
    if (file.rfind("\xFF\xD8", 0) != 0) return false;
    for (std::size_t at = 2; at + 1 < file.size(); ++at) {
        if (byte(at) != 0xFF) continue;
        const int marker = byte(at + 1);
        if (marker == 0xD9) return false;
        // Segments are skipped whole, since a thumbnail inside one has an end of its own.
        const bool has_length = marker >= 0xC0 && marker != 0xFF && (marker & 0xF8) != 0xD0;
        if (has_length && at + 3 < file.size()) at += 1 + (byte(at + 2) << 8 | byte(at + 3));
    }
    return true;
}

}  // namespace

std::vector<fs::path> find_images(const std::vector<std::string>& sources) {
    std::vector<fs::path> found;
    for (const auto& source : sources) {
        if (std::error_code unknown; !fs::is_directory(source, unknown)) {
            found.push_back(tidy(source));
            continue;
        }
        const auto first = static_cast<std::ptrdiff_t>(found.size());
        for (const auto& entry : fs::directory_iterator{source})
            if (is_image(entry)) found.push_back(tidy(entry.path()));
        if (found.begin() + first == found.end())
            throw Error(source + " holds no images. Its subfolders are not searched.");
        std::sort(found.begin() + first, found.end());
    }
    return found;
}

cv::Mat read_image(const fs::path& path) {
    std::ifstream file{path, std::ios::binary};
    if (!file)
        throw Error(path.string() + " cannot be read: " + std::strerror(errno) +
                    ". Check the path.");
    std::ostringstream content;
    content << file.rdbuf();
    const std::string encoded = content.str();
    cv::Mat image;
    try {
        // IMREAD_COLOR applies the EXIF rotation, and converts grey, alpha and 16 bits.
        if (CV_VERSION_MAJOR * 100 + CV_VERSION_MINOR >= 411 || !is_cut_jpeg(encoded))
            image = cv::imdecode(std::vector<uchar>(encoded.begin(), encoded.end()),
                                 cv::IMREAD_COLOR);
    } catch (const cv::Exception&) {
        // Reported below, like any other file that gives no pixels.
    }
    if (image.empty())
        throw Error(path.string() + " is damaged, too large, or not an image of a " +
                    "supported type (" +
                    kSuffixes + ").");
    return image;
}
