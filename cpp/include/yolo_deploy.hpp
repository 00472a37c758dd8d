// Runs the .onnx files and TensorRT engines that yolo-deploy makes. A Detector finds objects, with
// their masks, keypoints or rotated boxes if the model has them, and a Classifier names images.
//
//   yolo_deploy::Model model{"yolov4.engine"};
//   yolo_deploy::Detector detector{model};
//   for (const auto& box : detector.detect({pixels, width, height, pitch}))
//       std::cout << model.label(box.class_id) << ' ' << box.confidence << '\n';
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace yolo_deploy {

// It is thrown for every failure except std::bad_alloc. The message says what to do.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// nv12 is BT.601 with limited range, and has even sides. Alpha is ignored.
enum class Pixel { bgr8, rgb8, bgra8, rgba8, gray8, nv12 };

// `device` is CUDA memory on the model's GPU, and needs an engine.
enum class Memory { host, device };

// A view of an image of at most 2^28 pixels. The pixels need only last until detect() returns.
struct Image {
    // The pitch is the bytes from one row to the next, in any integer type. Zero means packed
    // rows, and a bottom-up image has a negative one.
    template <class Pitch>
    Image(const void* top_left, int columns, int rows, Pitch row_bytes,
          Pixel layout = Pixel::bgr8, Memory where = Memory::host)
        : pixels(top_left), width(columns), height(rows),
          pitch(static_cast<std::ptrdiff_t>(row_bytes)), format(layout), memory(where) {}

    const void* pixels;
    int width, height;
    std::ptrdiff_t pitch;
    Pixel format;
    Memory memory;
    // NV12's plane of U and V, with the same pitch. Null means that it follows the last row.
    const void* chroma = nullptr;
    // The cudaStream_t that is writing a device image. Null is the default stream.
    void* stream = nullptr;
};

// The part of an object's mask that is inside its box. The rest of the image is outside the mask.
struct Mask {
    int left = 0, top = 0;  // The column and the row of the first pixel in the image.
    int width = 0, height = 0;
    std::vector<std::uint8_t> pixels{};  // Packed rows, with 1 on the object and 0 elsewhere.

    // Returns whether the object covers this pixel of the image.
    bool contains(int column, int row) const {
        return column >= left && column - left < width && row >= top && row - top < height &&
               pixels[static_cast<std::size_t>(row - top) * width + (column - left)];
    }
};

struct Point {
    float x, y;
};

// It is clipped to the image. Its confidence is 1 if the model predicts none.
struct Keypoint {
    float x, y, confidence;
};

// It is not clipped to the image.
struct OrientedBox {
    float x, y;  // The centre.
    float width, height;
    float angle;  // Clockwise, in radians.

    std::array<Point, 4> corners() const;  // They are in order around the box.
};

// One object. Its box is in the image's pixels, and is clipped to the image.
struct Detection {
    float left, top, right, bottom;
    float confidence;
    int class_id;
    // Each of these is empty unless the model's task gives it.
    Mask mask{};
    std::vector<Keypoint> keypoints{};
    std::optional<OrientedBox> oriented{};  // The box above is then the upright one around it.
};

// An image's detections, in descending order of confidence.
using Detections = std::vector<Detection>;

// A classifier's result for one image.
struct Classification {
    std::vector<float> probabilities;  // There is one for each class.

    // Returns the likeliest classes, best first.
    std::vector<int> top(std::size_t count = 5) const;
};

// A Classifier runs a model whose task is `classify`, and a Detector runs the others.
enum class Task { detect, segment, pose, obb, classify };

// A threshold that is left empty comes from the Detector, or else from the model. A model without
// NMS accepts no change to `iou` or `agnostic`.
struct Thresholds {
    std::optional<float> confidence{};
    std::optional<float> iou{};
    std::optional<bool> agnostic{};  // Whether boxes of different classes suppress each other.
};

struct ModelOptions {
    int device = 0;   // The GPU for an engine. An .onnx file runs on the CPU.
    int threads = 0;  // For an .onnx file. Zero takes the cores that this process may use.
    // Let an engine run the native code that it embeds, with this process's rights.
    bool trust_engine = false;
};

namespace detail {
class Network;
class Runner;
}  // namespace detail

// A loaded model, with its labels and default thresholds. Threads and copies share its weights.
class Model {
public:
    explicit Model(const std::filesystem::path& artifact, const ModelOptions& options = {});
    // These are declared so that a move makes a copy, and no Model is ever empty.
    Model(const Model&) = default;
    Model& operator=(const Model&) = default;

    const std::string& name() const;
    Task task() const;
    int width() const;  // The width and height are those of the network's input.
    int height() const;
    int batch() const;  // The most images that run at once.
    bool on_gpu() const;  // Whether it is an engine, and so takes device images.
    const std::vector<std::string>& labels() const;
    const std::string& label(int class_id) const;
    Thresholds thresholds() const;

private:
    friend class Classifier;
    friend class Detector;
    std::shared_ptr<const detail::Network> network_;
};

// Runs a Model. It holds one thread's buffers and CUDA stream, and keeps its model alive.
class Detector {
public:
    explicit Detector(const Model& model, const Thresholds& thresholds = {});
    Detector(Detector&&) noexcept;
    Detector& operator=(Detector&&) noexcept;
    ~Detector();

    Detections detect(const Image& image, const Thresholds& thresholds = {});
    // This takes any number of images, of any sizes and formats.
    std::vector<Detections> detect(const std::vector<Image>& images,
                                   const Thresholds& thresholds = {});
    // Whether this image of the last call reached the model's limit on boxes, so that weaker ones
    // may be missing. `--max-det` sets that limit, in `yolo-deploy export` and `build`.
    bool truncated(std::size_t image = 0) const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

// Runs a classifier's Model. As with a Detector, each thread needs its own.
class Classifier {
public:
    explicit Classifier(const Model& model);
    Classifier(Classifier&&) noexcept;
    Classifier& operator=(Classifier&&) noexcept;
    ~Classifier();

    Classification classify(const Image& image);
    // This takes any number of images, of any sizes and formats.
    std::vector<Classification> classify(const std::vector<Image>& images);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace yolo_deploy

#pragma GCC visibility pop
