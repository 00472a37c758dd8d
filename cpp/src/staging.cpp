#include "staging.h"

#include <cstring>

namespace yolo_deploy::detail {
namespace {

std::size_t aligned(std::size_t size) { return (size + 63) / 64 * 64; }

// How one image is packed. Of a host image, only the rows that the resize reads are copied.
class Layout {
public:
    Layout(const Image& image, const Spec& spec)
        : image_(image), frame_(describe_frame(image, spec)), taps_(resize_taps(image, frame_)) {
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
        for (auto y = taps_.begin() + frame_.fitted_width; y != taps_.end(); ++y) {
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

    Frame write(unsigned char* host, const unsigned char* device) const {
        Frame frame = frame_;
        std::memcpy(host, taps_.data(), taps_.size() * sizeof(Taps));
        frame.taps = reinterpret_cast<const Taps*>(device);
        if (image_.memory == Memory::device) return frame;

        const auto* pixels = static_cast<const unsigned char*>(image_.pixels);
        const std::ptrdiff_t bytes = frame.row_step = row_bytes(image_);
        std::size_t at = pixels_at();
        frame.pixels = device + at + (frame_.pixels - pixels);
        for (std::size_t i = 0; i < rows_.size(); ++i, at += bytes)
            std::memcpy(host + at, pixels + rows_[i] * image_.pitch, bytes);
        if (!frame.chroma) return frame;
        frame.chroma = device + at;
        for (std::size_t i = 0; i < rows_.size(); i += 2, at += bytes)
            std::memcpy(host + at, frame_.chroma + rows_[i] / 2 * image_.pitch, bytes);
        return frame;
    }

private:
    std::size_t pixels_at() const { return aligned(taps_.size() * sizeof(Taps)); }

    Image image_;
    Frame frame_;
    std::vector<Taps> taps_;
    std::vector<int> rows_;
};

}  // namespace

std::size_t stage(const Image* images, int count, const Spec& spec, Mirror& staging) {
    std::vector<Layout> layouts;
    std::size_t at = aligned(count * sizeof(Frame)), size = at;
    for (int i = 0; i < count; ++i) size += layouts.emplace_back(images[i], spec).size();
    // The room to spare keeps images of nearly one size from each enlarging it again.
    if (size > staging.size) staging = Mirror{size + size / 4};
    Frame* frame = reinterpret_cast<Frame*>(staging.host.get());
    for (const Layout& layout : layouts) {
        *frame++ = layout.write(staging.host.get() + at, staging.device.get() + at);
        at += layout.size();
    }
    return size;
}

}  // namespace yolo_deploy::detail
