// Where an image lies in the network's input: the way in for pixels, and the way out for boxes.
// The twin of yolo_deploy/io/images/preprocessing.py.
#pragma once

#include "parameters.h"
#include "spec.h"
#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

// Of a row's pixels, without padding. An NV12 image's chroma rows are as long as its luma rows.
std::ptrdiff_t row_bytes(const Image& image);

// The same image with its pitch and chroma filled in. Throws if it cannot be one.
Image checked(Image image);

// For a checked image. The frame has no taps yet.
Frame describe_frame(const Image& image, const Spec& spec);

// OpenCV's bilinear weights, bit for bit: for each fitted column, then for each fitted row.
std::vector<Taps> resize_taps(const Image& image, const Frame& frame);

// Input pixels -> source pixels, clipped to the image.
Box to_source(const Box& box, const Image& image, const Frame& frame);

// The CPU's twin of plugins/resize.cu. `input` holds spec.input_values().
void fill_input(const Image& image, const Spec& spec, float* input);

}  // namespace yolo_deploy::detail
