// Implements the methods of the public result types.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "yolo_deploy.hpp"

namespace yolo_deploy {

std::array<Point, 4> OrientedBox::corners() const {
    const double cos = std::cos(double{angle}), sin = std::sin(double{angle});
    const auto corner = [&](double along, double across) {
        return Point{static_cast<float>(x + along * width * cos - across * height * sin),
                     static_cast<float>(y + along * width * sin + across * height * cos)};
    };
    return {corner(0.5, 0.5), corner(0.5, -0.5), corner(-0.5, -0.5), corner(-0.5, 0.5)};
}

std::vector<int> Classification::top(std::size_t count) const {
    std::vector<int> classes(probabilities.size());
    std::iota(classes.begin(), classes.end(), 0);
    std::stable_sort(classes.begin(), classes.end(),
                     [&](int a, int b) { return probabilities[a] > probabilities[b]; });
    classes.resize(std::min(count, classes.size()));
    return classes;
}

}  // namespace yolo_deploy
