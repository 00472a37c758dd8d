// Preprocesses the packed image on standard input, and writes the network's input to standard
// output, so that a test can compare it with Python's. PIXEL, RESIZE_MODE and COLOR are positions
// in their enumerations.
//
//   preprocess-image WIDTH HEIGHT PIXEL INPUT_WIDTH INPUT_HEIGHT RESIZE_MODE COLOR
#include <iostream>
#include <iterator>

#include "preprocessing.h"

int main(int, char** words) {
    using namespace yolo_deploy;
    const auto number = [&](int index) { return std::stoi(words[index]); };
    std::ios::sync_with_stdio(false);
    std::vector<char> pixels(std::istreambuf_iterator<char>{std::cin}, {});
    pixels.shrink_to_fit();  // AddressSanitizer then sees any read past the end.
    const Image image{pixels.data(), number(1), number(2), 0, static_cast<Pixel>(number(3))};
    detail::Spec spec;
    spec.width = number(4);
    spec.height = number(5);
    spec.resize_mode = static_cast<detail::ResizeMode>(number(6));
    spec.color = static_cast<detail::Color>(number(7));
    spec.pixel_scale = 1.0f / 255;
    spec.pad_value = 0.5f;
    std::vector<float> input(spec.input_values());
    detail::fill_input(detail::validate_image(image), spec, input.data());
    std::cout.write(reinterpret_cast<char*>(input.data()), sizeof(float) * input.size());
}
