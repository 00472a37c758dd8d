// Prints the objects in raw BGR frames from standard input. It needs no library but ours:
//
//   ffmpeg -i video.mp4 -s 640x360 -f rawvideo -pix_fmt bgr24 - | watch_frames model.onnx 640 360
#include <iostream>
#include <yolo_deploy.hpp>

int main(int argc, char** argv) try {
    if (argc != 4) {
        std::cerr << "usage: watch_frames ARTIFACT WIDTH HEIGHT < frames.bgr\n";
        return 2;
    }
    const int width = std::stoi(argv[2]), height = std::stoi(argv[3]), pitch = 3 * width;
    std::vector<char> pixels(static_cast<std::size_t>(pitch) * height);

    yolo_deploy::Model model{argv[1]};      // An .onnx file or an engine; threads may share it.
    yolo_deploy::Detector detector{model};  // One for each thread.

    for (int frame = 0; std::cin.read(pixels.data(), pixels.size()); ++frame) {
        for (const auto& box :
             detector.detect({pixels.data(), width, height, pitch, yolo_deploy::Pixel::bgr8}))
            std::cout << frame << '\t' << model.label(box.class_id) << '\t' << box.confidence
                      << '\t' << box.left << '\t' << box.top << '\t' << box.right << '\t'
                      << box.bottom << '\n';
    }
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
