#include "staging.h"

#include <algorithm>
#include <cstring>

namespace yolo_deploy::detail {
namespace {

std::size_t aligned(std::size_t size) { return (size + 63) / 64 * 64; }

// One image's part of the upload.
// From a host image, only the rows that the resize reads are copied.
class StagedImage {
public:
    StagedImage(const Image& image, const Spec& spec)
        : image_(image),
          source_(make_resize_source(image, spec)),
          taps_(resize_taps(image, source_, spec)) {
        if (image.memory == Memory::device) return;
        // Two rows of NV12 share a row of chroma, so they stay together.
        const int group = image.chroma ? 2 : 1;
        const auto pack = [&](int row) {
            const int first = row - row % group;
            if (rows_.empty() || first > rows_.back())
                for (int i = 0; i < group; ++i) rows_.push_back(first + i);
            auto at = rows_.size() - 1;
            while (rows_[at] != row) --at;
            return static_cast<int>(at);
        };
        for (auto y = taps_.begin() + source_.resized_width; y != taps_.end(); ++y) {
            // A neighbour with no weight need not be read.
            if (!y->first_weight) y->first = y->second;
            if (!y->second_weight) y->second = y->first;
            y->first = pack(y->first);
            y->second = pack(y->second);
        }
    }

    std::size_t size() const {
        const std::size_t rows = rows_.size() + (image_.chroma ? rows_.size() / 2 : 0);
        return pixels_at() + aligned(rows * row_bytes(image_));
    }

    // Writes the taps and rows to `host`, and describes them as they will lie at `device`.
    ResizeSource write(unsigned char* host, const unsigned char* device) const {
        ResizeSource source = source_;
        std::memcpy(host, taps_.data(), taps_.size() * sizeof(Taps));
        source.taps = reinterpret_cast<const Taps*>(device);
        if (image_.memory == Memory::device) return source;

        const auto* pixels = static_cast<const unsigned char*>(image_.pixels);
        const std::ptrdiff_t bytes = source.row_step = row_bytes(image_);
        std::size_t at = pixels_at();
        source.pixels = device + at + (source_.pixels - pixels);
        for (std::size_t i = 0; i < rows_.size(); ++i, at += bytes)
            std::memcpy(host + at, pixels + rows_[i] * image_.pitch, bytes);
        if (!source.chroma) return source;
        source.chroma = device + at;
        for (std::size_t i = 0; i < rows_.size(); i += 2, at += bytes)
            std::memcpy(host + at, source_.chroma + rows_[i] / 2 * image_.pitch, bytes);
        return source;
    }

private:
    std::size_t pixels_at() const { return aligned(taps_.size() * sizeof(Taps)); }

    Image image_;
    ResizeSource source_;
    std::vector<Taps> taps_;
    std::vector<int> rows_;
};

// Copies a plane of a device image, with any padding between its rows. Returns its first row.
const void* download(const Image& image, const void* plane, int rows, PinnedBytes& copy) {
    const std::ptrdiff_t last = image.pitch * (rows - 1);
    const std::ptrdiff_t lowest = std::min<std::ptrdiff_t>(last, 0);
    const std::size_t size = std::abs(last) + row_bytes(image);
    const auto stream = static_cast<cudaStream_t>(image.stream);
    copy = allocate_pinned(size);
    check(cudaMemcpyAsync(copy.get(), static_cast<const unsigned char*>(plane) + lowest, size,
                          cudaMemcpyDeviceToHost, stream),
          "download a device image");
    check(cudaStreamSynchronize(stream), "download a device image");
    return copy.get() - lowest;
}

// The resize kernel has no antialiasing filter, so that resize runs on the host for any image.
std::vector<unsigned char> crop_on_the_host(Image image, const Spec& spec) {
    PinnedBytes pixels, chroma;
    if (image.memory == Memory::device) {
        image.pixels = download(image, image.pixels, image.height, pixels);
        if (image.chroma) image.chroma = download(image, image.chroma, image.height / 2, chroma);
    }
    return antialiased_crop(image, spec);
}

}  // namespace

std::size_t stage_batch(const Image* images, int count, const Spec& spec, MirroredBuffer& staging) {
    std::vector<StagedImage> staged;
    std::size_t at = aligned(count * sizeof(ResizeSource)), size = at;
    std::vector<std::vector<unsigned char>> crops(count);
    for (int i = 0; i < count; ++i) {
        Image image = images[i];
        if (spec.resize_mode == ResizeMode::antialiased_crop) {
            crops[i] = crop_on_the_host(image, spec);
            image = {crops[i].data(), spec.width, spec.height, 3 * spec.width};
        }
        size += staged.emplace_back(image, spec).size();
    }
    // The room to spare keeps images of nearly one size from each enlarging it again.
    if (size > staging.size) staging = MirroredBuffer{size + size / 4};
    ResizeSource* source = reinterpret_cast<ResizeSource*>(staging.host.get());
    for (const StagedImage& image : staged) {
        *source++ = image.write(staging.host.get() + at, staging.device.get() + at);
        at += image.size();
    }
    return size;
}

}  // namespace yolo_deploy::detail
