// Prints the median time in milliseconds that detect() takes on an image of noise.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>
#include <yolo_deploy.hpp>

int main(int count, char** words) {
    using namespace yolo_deploy;
    if (count < 5) {
        std::cerr << "usage: time-detect ARTIFACT WIDTH HEIGHT RUNS [nv12]\n";
        return 2;
    }
    const int width = std::stoi(words[2]), height = std::stoi(words[3]);
    std::vector<unsigned char> pixels(std::size_t{3} * width * height);
    std::generate(pixels.begin(), pixels.end(), std::minstd_rand{});
    const Image image{pixels.data(), width, height, 0, count > 5 ? Pixel::nv12 : Pixel::bgr8};
    Detector detector{Model{words[1]}};
    for (int warm_up = 0; warm_up < 2; ++warm_up) detector.detect(image);

    std::vector<double> times(std::max(std::stoi(words[4]), 1));
    for (double& time : times) {
        const auto start = std::chrono::steady_clock::now();
        detector.detect(image);
        const auto end = std::chrono::steady_clock::now();
        time = std::chrono::duration<double, std::milli>(end - start).count();
    }
    std::sort(times.begin(), times.end());
    std::cout << times[times.size() / 2] << '\n';
}
