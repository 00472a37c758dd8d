#include "images.h"

#include <opencv2/imgcodecs.hpp>

#include "arguments.h"
#include "files.h"
#include "jpeg.h"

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

}  // namespace

cv::Mat read_image(const std::filesystem::path& path) {
    static BoundedAllocator bounded;
    cv::Mat::setDefaultAllocator(&bounded);
    std::string encoded = read_file(path, kMaxParsedBytes);
    const cv::Mat bytes(1, static_cast<int>(encoded.size()), CV_8U, encoded.data());
    cv::Mat image;
    try {
        // IMREAD_COLOR applies the EXIF rotation, and converts grey, alpha and 16 bits.
        if (CV_VERSION_MAJOR * 100 + CV_VERSION_MINOR >= 411 || !is_cut_jpeg(encoded))
            image = cv::imdecode(bytes, cv::IMREAD_COLOR);
    } catch (const cv::Exception& error) {
        // OpenCV's own, higher limit has the same name. Anything else is reported below.
        if (error.err.find("CV_IO_MAX_IMAGE_PIXELS") != std::string::npos)
            throw Error(path.string() + " is over the limit of " + with_commas(kMaxImagePixels) +
                        " pixels. Scale it down.");
    }
    if (image.empty())
        throw Error(path.string() + " is damaged, too large, or not an image of a " +
                    "supported type (" + kImageSuffixes + ").");
    return image;
}
