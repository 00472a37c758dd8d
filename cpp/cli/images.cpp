#include "images.h"

#include <iostream>
#include <opencv2/core.hpp>
#include <opencv2/imgcodecs.hpp>

#include "arguments.h"
#include "files.h"
#include "image_header.h"
#include "jpeg.h"
#include "report.h"

namespace {

using namespace yolo_deploy::detail;
using yolo_deploy::Error;

// OpenCV allocates an image between its header and its pixels, so that is where to refuse one.
// OPENCV_IO_MAX_IMAGE_PIXELS will not do: it is read before main() starts.
class BoundedAllocator final : public cv::MatAllocator {
    cv::UMatData* allocate(int axes, const int* sizes, int type, void* data, std::size_t* steps,
                           cv::AccessFlag access, cv::UMatUsageFlags usage) const override {
        // A single row or column is a decoder's buffer of bytes.
        if (axes == 2 && sizes[0] > 1 && sizes[1] > 1 &&
            static_cast<std::uint64_t>(sizes[0]) * sizes[1] > kMaxImagePixels)
            CV_Error(cv::Error::StsOutOfRange, "CV_IO_MAX_IMAGE_PIXELS");
        return plain_->allocate(axes, sizes, type, data, steps, access, usage);
    }
    bool allocate(cv::UMatData* data, cv::AccessFlag access,
                  cv::UMatUsageFlags usage) const override {
        return plain_->allocate(data, access, usage);
    }
    void deallocate(cv::UMatData* data) const override { plain_->deallocate(data); }

    cv::MatAllocator* const plain_ = cv::Mat::getStdAllocator();
};

double brightest_of(const cv::Mat& image) {
    const int colors = std::min(image.channels(), 3);
    double brightest = 0;
    cv::minMaxIdx(image.reshape(1, static_cast<int>(image.total())).colRange(0, colors), nullptr,
                  &brightest);
    return brightest;
}

// Scales the samples so that full brightness becomes 255.
cv::Mat to_8_bits(const cv::Mat& image, const ImageHeader& header, const std::string& name) {
    const bool is_16_bit = image.depth() == CV_16U;
    std::uint64_t white = header.white;
    if (is_16_bit || header.loses_low_bits) {
        const double brightest = brightest_of(image);
        if (!white && brightest > 0 && brightest <= (is_16_bit ? 4095 : 16))
            throw Error(name + " has 16-bit samples whose top four bits are empty, so its real " +
                        "bit depth is probably 10 or 12, and it would be read as nearly black. " +
                        "Convert it to 8 bits, or use `yolo-deploy detect --bit-depth`.");
        // The PNG standard has samples scaled up to 16 bits, but many cameras leave them as read.
        if (is_16_bit && (!white || brightest > white)) white = 65535;
    }
    if (!is_16_bit && (!white || white >= 255)) return image;
    cv::Mat wide, scaled(image.size(), CV_8UC(image.channels()));
    image.convertTo(wide, CV_16U);
    const auto* samples = wide.ptr<std::uint16_t>();
    for (std::size_t i = 0; i < wide.total() * wide.channels(); ++i) {
        const auto value = white > 255 ? samples[i] * 256 / (white + 1) : samples[i] * 255 / white;
        scaled.data[i] = static_cast<std::uint8_t>(std::min<std::uint64_t>(value, 255));
    }
    return scaled;
}

// Transparency is blended onto black, since such a pixel still holds the colour that was erased.
cv::Mat to_bgr(const cv::Mat& image, bool has_alpha) {
    if (image.channels() == 3) return image;
    std::vector<cv::Mat> planes;
    cv::split(image, planes);
    if (planes.size() < 3) planes.assign(3, cv::Mat{planes[0]});
    if (has_alpha && planes.size() == 4)
        for (int color = 0; color < 3; ++color)
            cv::multiply(planes[color], planes[3], planes[color], 1.0 / 255);
    cv::Mat bgr;
    cv::merge(planes.data(), 3, bgr);
    return bgr;
}

// Rotates and mirrors an image as its EXIF orientation asks.
cv::Mat upright(cv::Mat image, std::uint64_t orientation) {
    const auto is_among = [&](std::set<std::uint64_t> those) { return those.count(orientation); };
    if (is_among({5, 6, 7, 8})) image = image.t();
    if (is_among({3, 4, 7, 8})) cv::flip(image, image, 0);
    if (is_among({2, 3, 6, 7})) cv::flip(image, image, 1);
    return image;
}

void note_later_frames(const std::filesystem::path& path, const ImageHeader& header) {
    // A pipe cannot be read a second time to count its frames.
    const bool can_count = header.may_be_animated && std::filesystem::is_regular_file(path);
    const std::size_t frames = can_count ? cv::imcount(path.string()) : header.pages;
    if (frames > 1)
        std::cerr << printable(path.string()) << " has " << frames << " frames, and only the "
                  << "first was read. `yolo-deploy detect` reads them all.\n";
}

}  // namespace

cv::Mat read_image(const std::filesystem::path& path) {
    static BoundedAllocator bounded;
    cv::Mat::setDefaultAllocator(&bounded);
    std::string encoded = read_file(path, kMaxParsedBytes);
    const cv::Mat bytes(1, static_cast<int>(encoded.size()), CV_8U, encoded.data());
    const ImageHeader header = read_header(encoded);
    if (!header.refusal.empty()) throw Error(path.string() + " " + header.refusal);
    const int flags = header.is_raw        ? cv::IMREAD_UNCHANGED
                      : header.keeps_depth ? cv::IMREAD_COLOR | cv::IMREAD_ANYDEPTH
                                           : cv::IMREAD_COLOR;
    cv::Mat image;
    try {
        if (CV_VERSION_MAJOR * 100 + CV_VERSION_MINOR >= 411 || !is_truncated_jpeg(encoded))
            image = cv::imdecode(bytes, flags);
    } catch (const cv::Exception& error) {
        // OpenCV's own, higher limit has the same name. Anything else is reported below.
        if (error.err.find("CV_IO_MAX_IMAGE_PIXELS") != std::string::npos)
            throw Error(path.string() + " is over the limit of " + with_commas(kMaxImagePixels) +
                        " pixels. Scale it down.");
    }
    if (image.empty())
        throw Error(path.string() + " is damaged, too large, or not an image of a " +
                    "supported type (" + kImageSuffixes + ").");
    image = to_bgr(to_8_bits(image, header, path.string()), header.has_alpha);
    note_later_frames(path, header);
    return upright(image, header.is_raw ? header.orientation : 1);
}
