// Tests the public API. It has two modes:
//
// `check-api ARTIFACT` checks that pitches, pixel formats, lists and threads all give the result of
// one packed BGR image, and that mistakes are refused. Unless the model is a classifier, it must
// find boxes in noise at confidence 0.1.
//
// `check-api ARTIFACT FRAMES OPENS` looks for leaks. It runs FRAMES images and then opens the model
// OPENS times, and prints the resident KiB after each tenth of each.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <random>
#include <yolo_deploy.hpp>

#ifdef YOLO_DEPLOY_WITH_TENSORRT
#include <cuda_runtime_api.h>
#endif

namespace {

using namespace yolo_deploy;
using Bytes = std::vector<unsigned char>;

constexpr int kWidth = 150, kHeight = 90;
const Thresholds kLow{0.1f};

void expect(bool holds, const std::string& what) {
    if (!holds) throw std::logic_error(what);
    std::cout << "ok: " << what << '\n';
}

int mask_area(const Detection& object) {
    int area = 0;
    for (int row = -1; row <= kHeight; ++row)
        for (int column = -1; column <= kWidth; ++column) area += object.mask.contains(column, row);
    return area;
}

bool same_extras(const Detection& a, const Detection& b) {
    const auto near = [](const Keypoint& p, const Keypoint& q) {
        return std::abs(p.x - q.x) + std::abs(p.y - q.y) < 0.02f;
    };
    const auto area = [](const Mask& m) { return std::count(m.pixels.begin(), m.pixels.end(), 1); };
    const auto angle = [](const Detection& d) { return d.oriented ? d.oriented->angle : 0; };
    return std::abs(area(a.mask) - area(b.mask)) <= 2 && std::abs(angle(a) - angle(b)) < 1e-4f &&
           std::equal(a.keypoints.begin(), a.keypoints.end(), b.keypoints.begin(),
                      b.keypoints.end(), near);
}

// Compares in any order and with a tolerance, since an engine's kernels vary with the batch size.
bool same(const Detections& found, const Detections& expected) {
    const auto near = [](const Detection& a, const Detection& b) {
        const float shift = std::abs(a.left - b.left) + std::abs(a.top - b.top) +
                            std::abs(a.right - b.right) + std::abs(a.bottom - b.bottom);
        return a.class_id == b.class_id && shift < 0.02f &&
               std::abs(a.confidence - b.confidence) < 1e-5f && same_extras(a, b);
    };
    return std::is_permutation(found.begin(), found.end(), expected.begin(), expected.end(), near);
}

void expect_error(const std::string& words, const std::function<void()>& mistake) {
    std::string message;
    try {
        mistake();
    } catch (const Error& error) {
        message = error.what();
    }
    expect(message.find(words) != std::string::npos, "refuses with '" + words + "'");
}

Bytes noise(std::size_t size, unsigned seed) {
    Bytes bytes(size);
    std::generate(bytes.begin(), bytes.end(), std::minstd_rand{seed});
    return bytes;
}

// Copies packed rows to a wider pitch. The last row has no padding, so that an overrun is caught.
Bytes spread(const unsigned char* packed, int row_bytes, int rows, int pitch) {
    Bytes bytes((rows - 1) * pitch + row_bytes, 0xAB);
    for (int row = 0; row < rows; ++row)
        std::copy_n(packed + row * row_bytes, row_bytes, &bytes[row * pitch]);
    return bytes;
}

void check_layouts(Detector& detector, const Bytes& bgr, const Detections& expected) {
    const Bytes padded = spread(bgr.data(), 3 * kWidth, kHeight, 509);
    expect(same(detector.detect({padded.data(), kWidth, kHeight, 509}), expected), "a pitch");

    // Every byte in reverse is the image upside down, mirrored and in RGB. The mirror is undone.
    Bytes flipped(bgr.rbegin(), bgr.rend());
    for (auto row = flipped.begin(); row != flipped.end(); row += 3 * kWidth)
        for (int x = 0; x < kWidth / 2; ++x)
            std::swap_ranges(row + 3 * x, row + 3 * x + 3, row + 3 * (kWidth - 1 - x));
    const Image bottom_up{&flipped[bgr.size() - 3 * kWidth], kWidth, kHeight, -3 * kWidth,
                          Pixel::rgb8};
    expect(same(detector.detect(bottom_up), expected), "bottom-up RGB");

    const Bytes nv12 = noise(kWidth * kHeight * 3 / 2, 2);
    const Bytes luma = spread(nv12.data(), kWidth, kHeight, 256);
    const Bytes chroma = spread(&nv12[kWidth * kHeight], kWidth, kHeight / 2, 256);
    Image planes{luma.data(), kWidth, kHeight, std::size_t{256}, Pixel::nv12};
    planes.chroma = chroma.data();
    const auto packed = detector.detect({nv12.data(), kWidth, kHeight, 0, Pixel::nv12});
    expect(!packed.empty() && same(detector.detect(planes), packed), "NV12 in two planes");
}

void check_batches_and_threads(const Model& model, Detector& detector, const Bytes& bgr) {
    std::vector<Image> crops;
    std::vector<Detections> expected;
    for (int i = 0; i < 9; ++i) {
        crops.emplace_back(&bgr[3 * i], kWidth - 13 * i, kHeight - 5 * i, 3 * kWidth);
        expected.push_back(detector.detect(crops.back()));
    }
    const auto agrees = [&](Detector& runner) {
        const auto found = runner.detect(crops);
        return std::equal(found.begin(), found.end(), expected.begin(), expected.end(), same);
    };
    expect(agrees(detector) && agrees(detector), "a list, twice");
    expect(detector.detect(std::vector<Image>{}).empty(), "an empty list");
    std::vector<std::future<bool>> workers;
    for (int i = 0; i < 8; ++i)
        workers.push_back(std::async(std::launch::async, [&] {
            Detector own{model, kLow};
            return agrees(own) && agrees(own);
        }));
    expect(std::all_of(workers.begin(), workers.end(), [](auto& w) { return w.get(); }), "threads");
}

void check_mistakes(const Model& model, Detector& detector, const Image& image) {
    const void* pixels = image.pixels;
    expect_error("null pointer", [&] { detector.detect({nullptr, 8, 8, 0}); });
    expect_error("is empty", [&] { detector.detect({pixels, 0, 8, 0}); });
    expect_error("pitch in bytes", [&] { detector.detect({pixels, 8, 8, 8}); });
    expect_error("pitch in bytes", [&] { detector.detect({pixels, 8, 8, PTRDIFF_MIN}); });
    expect_error("268,435,456 pixels", [&] { detector.detect({pixels, 16385, 16384, 0}); });
    expect_error("sides are even", [&] { detector.detect({pixels, 7, 8, 0, Pixel::nv12}); });
    const Image misplaced{pixels, 8, 8, 0, Pixel::bgr8, Memory::device};
    expect_error("device", [&] { detector.detect(misplaced); });
    expect_error("confidence must be between", [&] { detector.detect(image, {NAN}); });
    expect_error("iou must be between", [&] { Detector{model, {0.5f, 45.0f}}; });
    expect_error("no class -1", [&] { model.label(-1); });
}

#ifdef YOLO_DEPLOY_WITH_TENSORRT
void check_device_images(Detector& detector, const Bytes& bgr) {
    cudaStream_t stream = nullptr;
    void* memory = nullptr;
    std::size_t pitch = 0;
    expect(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) &&
               !cudaMallocPitch(&memory, &pitch, 3 * kWidth, 3 * kHeight / 2),
           "GPU memory");
    for (const Pixel format : {Pixel::bgr8, Pixel::rgb8, Pixel::nv12}) {
        const bool is_nv12 = format == Pixel::nv12;
        const int bytes = is_nv12 ? kWidth : 3 * kWidth, rows = is_nv12 ? 3 * kHeight / 2 : kHeight;
        const Image on_host{bgr.data(), kWidth, kHeight, 0, format};
        const Detections expected = detector.detect(on_host);
        Image on_device{memory, kWidth, kHeight, pitch, format, Memory::device};
        on_device.stream = stream;
        cudaMemcpy2DAsync(memory, pitch, bgr.data(), bytes, bytes, rows, cudaMemcpyDefault, stream);
        expect(same(detector.detect(on_device), expected), "a device image");
        const auto mixed = detector.detect({on_device, on_host});
        expect(same(mixed[0], expected) && same(mixed[1], expected), "host and device together");
    }
    cudaFree(memory);
    cudaStreamDestroy(stream);
}
#endif

void check_extras(const Model& model, const Detection& object) {
    const auto& pixels = object.mask.pixels;
    expect(pixels.empty() != (model.task() == Task::segment) &&
               object.keypoints.empty() != (model.task() == Task::pose) &&
               object.oriented.has_value() == (model.task() == Task::obb),
           "a detection has what its task gives");
    expect(mask_area(object) == std::count(pixels.begin(), pixels.end(), 1), "a mask's pixels");
    expect_error("Use a Detector", [&] { Classifier{model}; });
}

void check_classifier(const Model& model, const Bytes& bgr) {
    const Image image{bgr.data(), kWidth, kHeight, 0};
    const Bytes padded = spread(bgr.data(), 3 * kWidth, kHeight, 509);
    Classifier classifier{model};
    const Classification expected = classifier.classify(image);
    const std::vector<int> ranking = expected.top(SIZE_MAX);
    expect(ranking.size() == model.labels().size() && expected.top(1) == std::vector{ranking[0]} &&
               expected.probabilities[ranking[0]] > expected.probabilities[ranking.back()],
           "the likeliest class comes first");
    const auto agrees = [&] {
        const auto results =
            Classifier{model}.classify({image, {padded.data(), kWidth, kHeight, 509}, image});
        return results.size() == 3 && results[1].top() == expected.top();
    };
    auto other = std::async(std::launch::async, agrees);
    expect(agrees() && other.get(), "threads");
    expect_error("null pointer", [&] { classifier.classify({nullptr, 8, 8, 0}); });
    const Image misplaced{bgr.data(), 8, 8, 0, Pixel::bgr8, Memory::device};
    expect_error("device", [&] { classifier.classify(misplaced); });
    expect_error("Use a Classifier", [&] { Detector{model}; });
    const Classifier moved = std::move(classifier);
    expect_error("moved from", [&] { classifier.classify(image); });
}

void check(const char* artifact) {
    const Bytes bgr = noise(3 * kWidth * kHeight, 1);
    const Image image{bgr.data(), kWidth, kHeight, 0};
    const Model model{artifact};
    if (model.task() == Task::classify) return check_classifier(model, bgr);
    Detector detector{model, kLow};
    const Detections expected = detector.detect(image);
    expect(expected.size() > 1, "boxes are found");

    check_extras(model, expected[0]);
    check_layouts(detector, bgr, expected);
    check_batches_and_threads(model, detector, bgr);
    check_mistakes(model, detector, image);
#ifdef YOLO_DEPLOY_WITH_TENSORRT
    if (model.on_gpu()) check_device_images(detector, bgr);
#endif
    expect(detector.detect(image, {1.0f}).empty(), "a threshold for one call");
    expect(same(detector.detect(image), expected), "and for no other");

    Detector orphan{Model{artifact}, kLow};
    Detector moved = std::move(orphan);
    expect(same(moved.detect(image), expected), "a detector outlives its model");
    expect_error("moved from", [&] { orphan.detect(image); });
}

void print_memory(int steps, const std::function<void(int)>& step) {
    for (int done = 1; done <= steps; ++done) {
        step(done);
        if (done % (steps / 10)) continue;
        std::ifstream status{"/proc/self/status"};
        std::string word;
        while (status >> word && word != "VmRSS:") continue;
        status >> word;
        std::cout << word << (done == steps ? '\n' : ' ');
    }
}

void watch_memory(const char* artifact, int frames, int opens) {
    const Bytes bgr = noise(3 * kWidth * kHeight, 1);
    const auto crop = [&](int i) {
        return Image{bgr.data(), kWidth - i % 97, kHeight - i % 53, 3 * kWidth};
    };
    Detector detector{Model{artifact}, kLow};
    print_memory(frames, [&](int i) { detector.detect(crop(i)); });
    print_memory(opens, [&](int i) { Detector{Model{artifact}, kLow}.detect(crop(i)); });
}

}  // namespace

int main(int count, char** words) {
    try {
        if (count == 4) watch_memory(words[1], std::stoi(words[2]), std::stoi(words[3]));
        else check(words[1]);
    } catch (const std::exception& error) {
        std::cerr << "failed: " << error.what() << '\n';
        return 1;
    }
}
