// Preprocesses images into the network's input, and maps boxes back to the source image.
// The results equal those of yolo_deploy/io/images/preprocessing.py.
#pragma once

#include "parameters.h"
#include "spec.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

// Returns the size of a row's pixels, without padding. An NV12 image's chroma rows are as long as
// its luma rows.
std::ptrdiff_t row_bytes(const Image& image);

// Returns the image with its pitch and chroma pointer filled in, or throws if it is not valid.
// Everything below needs an image that this function has returned.
Image validate_image(Image image);

// The size of a source image, and its offset and size inside the network's input.
struct LetterboxTransform {
    LetterboxTransform(const Image& image, const Spec& spec);

    // These map from the network's input to the source image, and clip to that image.
    Point to_source(const Point& point) const;
    Box to_source(const Box& box) const;

    int width, height;
    int left, top, resized_width, resized_height;
};

// Returns how many of the prototypes' pixels beyond a box can affect its mask.
int window_margin(const LetterboxTransform& transform, int prototype_stride);

// Returns a host image as packed BGR at the network's size, for ResizeMode::antialiased_crop. The
// functions below then only copy that image.
std::vector<unsigned char> antialiased_crop(const Image& image, const Spec& spec);

// Describes an image for the resize. The caller must set its `taps`, from resize_taps().
ResizeSource make_resize_source(const Image& image, const Spec& spec);

// Returns OpenCV's bilinear weights, bit for bit: those of each resized column, then each row.
std::vector<Taps> resize_taps(const Image& image, const ResizeSource& source, const Spec& spec);

// Does on the CPU what plugins/resize.cu does on a GPU. `input` must hold spec.input_values().
void fill_input(const Image& image, const Spec& spec, float* input);

}  // namespace yolo_deploy::detail
