// Tests the GPU pipeline, staging and kernel launches without TensorRT. tests/cpp/test_pipeline.py
// builds this for a real GPU or the simulated one, gives it an image, and checks the printed boxes.
//
// The network is the identity: the three planes of its input are read as the six of a `new_coords`
// head with one class, so the boxes depend on every step before and after it.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <iostream>
#include <iterator>
#include <random>
#include <thread>

#include "detect_task.h"
#include "launch.h"
#include "pipeline.h"
#include "preprocessing.h"
#include "settings.h"

namespace {

using namespace yolo_deploy;
using namespace yolo_deploy::detail;
using Bytes = std::vector<unsigned char>;
using Rows = std::vector<std::array<float, 5>>;

constexpr int kSide = 32, kWidth = 150, kHeight = 200, kBatch = 10, kRows = 300;
constexpr ThresholdValues kThresholds{0.3f, 0.45f, 0.0f};

void expect(bool condition, const std::string& what) {
    if (!condition) throw std::runtime_error(what);
    std::cerr << "ok: " << what << '\n';
}

class Identity final : public GpuModel {
public:
    void enqueue(int batch, const Bindings& bindings, cudaStream_t stream) override {
        ++calls;
        const DecodeSettings head{
            {kSide, kSide}, {1}, {kNewCoords}, {kSide, kSide / 2}, {1}, {3, 3}, {1}, {1}, {0}};
        DecodeParameters decode = head.parameters();
        decode.heads[0].values = bindings.input;
        decode.batch = batch;
        decode.confidence = bindings.thresholds[0];
        decode.out = typed({parts_[0].get(), parts_[1].get(), parts_[2].get(), parts_[3].get()});
        NmsParameters nms = NmsSettings{{kSide, kSide}, {kRows}, {0.0f}}.parameters();
        nms.candidates = decode.out;
        nms.candidate_rows = decode.candidate_rows;
        nms.iou = bindings.thresholds[1];
        nms.agnostic = bindings.thresholds[2];
        const auto& outputs = bindings.outputs;
        const Candidates kept = typed({outputs.at(kCountOutput), outputs.at(kBoxesOutput),
                                       outputs.at(kScoresOutput), outputs.at(kClassesOutput)});
        nms.counts = kept.counts, nms.boxes = kept.boxes;
        nms.scores = kept.scores, nms.classes = kept.classes;
        check(enqueue_decode(decode, workspace_.get(), stream), "decode");
        if (calls == fails_at) throw Error("the network failed.");
        check(enqueue_nms(nms, batch, stream), "suppress");
        check(cudaMemcpyAsync(last_input.get(), bindings.input, kInputBytes, cudaMemcpyDeviceToHost,
                              stream),
              "download the input");
    }

    bool is_capturable(int, cudaStream_t) override { return true; }

    static constexpr std::size_t kInputBytes = sizeof(float) * 3 * kSide * kSide;
    const PinnedBytes last_input = allocate_pinned(kInputBytes);
    int calls = 0, fails_at = 0;

private:
    static Candidates typed(const std::array<void*, 4>& parts) {
        return {static_cast<int*>(parts[0]), static_cast<Box*>(parts[1]),
                static_cast<float*>(parts[2]), static_cast<int*>(parts[3]), nullptr};
    }
    static DeviceBytes part() { return allocate(sizeof(Box) * kDefaultCandidates * kBatch); }

    const DeviceBytes workspace_ = allocate(decode_workspace_bytes(kBatch));
    const DeviceBytes parts_[4] = {part(), part(), part(), part()};
};

struct Fixture {
    explicit Fixture(ResizeMode mode = ResizeMode::stretch, int fails_at = 0) {
        spec.width = spec.height = kSide;
        spec.resize_mode = mode, spec.pixel_scale = 1 / 255.0f, spec.pad_value = 0.5f;
        spec.max_detections = kRows, spec.thresholds = kThresholds;
        // The order is unusual, and one output is never written, since outputs are bound by name.
        spec.outputs = {{kClassesOutput, DataType::int32, {kRows}, true},
                        {"unused", DataType::float32, {7, 3}, false},
                        {kScoresOutput, DataType::float32, {kRows}, true},
                        {kBoxesOutput, DataType::float32, {kRows, 4}, true},
                        {kCountOutput, DataType::int32, {1}, false}};
        const OnDevice current{0};
        auto made = std::make_unique<Identity>();
        (model = made.get())->fails_at = fails_at;
        pipeline = std::make_unique<Pipeline>(spec, kBatch, 0, std::move(made));
    }

    std::vector<Rows> run(std::vector<Image> images, ThresholdValues thresholds = kThresholds) {
        std::transform(images.begin(), images.end(), images.begin(), validate_image);
        std::vector<Rows> found;
        pipeline->run(images, thresholds, [&](const BatchOutputs& outputs, int count) {
            for (int image = 0; image < count; ++image) {
                Rows& rows = found.emplace_back();
                const int boxes = std::min(*outputs.at(kCountOutput).of_image<int>(image), kRows);
                const float* box = outputs.at(kBoxesOutput).of_image<float>(image);
                const float* scores = outputs.at(kScoresOutput).of_image<float>(image);
                for (int i = 0; i < boxes; ++i, box += 4)
                    rows.push_back({box[0], box[1], box[2], box[3], scores[i]});
            }
        });
        return found;
    }

    bool gives_the_pixels_of_the_cpu(const Image& image, const Image& on_host) {
        std::vector<float> expected(spec.input_values());
        fill_input(validate_image(on_host), spec, expected.data());
        run({image});
        return !std::memcmp(model->last_input.get(), expected.data(), Identity::kInputBytes);
    }

    Spec spec;
    Identity* model;
    std::unique_ptr<Pipeline> pipeline;
};

template <class Work>
bool throws(const std::string& words, Work work) {
    try {
        work();
    } catch (const Error& error) {
        return std::string{error.what()}.find(words) != std::string::npos;
    }
    return false;
}

void check_formats(const Bytes& pixels) {
    constexpr int kPitch = 3 * kWidth;
    for (const ResizeMode mode : {ResizeMode::stretch, ResizeMode::letterbox, ResizeMode::crop,
                                  ResizeMode::antialiased_crop}) {
        Fixture gpu{mode};
        bool same = true;
        for (const Pixel format : {Pixel::bgr8, Pixel::rgba8, Pixel::gray8, Pixel::nv12})
            for (const int height : {2, 20, 32, 50, 96, 130}) {
                const Image image{pixels.data(), 100, height, kPitch, format};
                same = same && gpu.gives_the_pixels_of_the_cpu(image, image);
            }
        const Image bottom_up{&pixels[kPitch * (kHeight - 1)], kWidth, kHeight, -kPitch};
        expect(same && gpu.gives_the_pixels_of_the_cpu(bottom_up, bottom_up), "every format");
    }
}

void check_device_images(Fixture& gpu, const Bytes& pixels) {
    const OnDevice current{0};
    const Stream writer = make_stream();
    const MirroredBuffer memory{pixels.size()};
    for (const Pixel format : {Pixel::bgr8, Pixel::nv12}) {
        std::rotate_copy(pixels.begin(), pixels.begin() + static_cast<int>(format), pixels.end(),
                         memory.host.get());
        check(cudaMemcpyAsync(memory.device.get(), memory.host.get(), memory.size,
                              cudaMemcpyHostToDevice, writer.get()),
              "upload");
        Image image{memory.device.get(), kWidth, kHeight, 0, format, Memory::device};
        image.stream = writer.get();
        const Image on_host{memory.host.get(), kWidth, kHeight, 0, format};
        expect(gpu.gives_the_pixels_of_the_cpu(image, on_host), "a device image");
    }
    const int pitch = 3 * kWidth, last = pitch * (kHeight - 1);
    Image bottom_up{memory.device.get() + last, 100, kHeight, -pitch, Pixel::bgr8, Memory::device};
    bottom_up.stream = writer.get();
    const Image on_host{memory.host.get() + last, 100, kHeight, -pitch};
    expect(gpu.gives_the_pixels_of_the_cpu(bottom_up, on_host), "a bottom-up device image");
}

void check_lists(Fixture& gpu, const Bytes& pixels) {
    std::vector<Image> crops;
    std::vector<Rows> expected;
    for (int i = 0; i < 3 * kBatch + 3; ++i) {
        crops.emplace_back(pixels.data(), 40 + 3 * i, 30 + 5 * i, 3 * kWidth);
        expected.push_back(gpu.run({crops.back()})[0]);
    }
    const int calls = gpu.model->calls;
    expect(Fixture{}.run(crops) == expected && gpu.run(crops) == expected, "four batches");
    expect(gpu.model->calls == calls, "each batch replays a graph");
    const std::vector<Image> nine(crops.begin(), crops.begin() + 9);
    expect(gpu.run(nine).back() == expected[8], "a batch size that has no graph");
    expect(gpu.run({crops[0]}, {1.0f, 0.45f, 0.0f})[0].empty(), "a threshold for one run");

    Fixture fresh;
    std::vector<Image> spoilt(kBatch + 1, crops[0]);
    spoilt.back().memory = Memory::device;
    expect(throws("not in CUDA's memory", [&] { fresh.run(spoilt); }), "a false device image");
    expect(throws("not in CUDA's memory", [&] { Fixture{}.run(spoilt); }), "closing after that");
    fresh.model->fails_at = fresh.model->calls + 1;
    expect(throws("failed", [&] { fresh.run({9, crops[0]}); }), "a network that fails");
    expect(fresh.run(crops) == expected, "and the run after those");
    expect(throws("failed", [] { Fixture{ResizeMode::stretch, 1}; }),
           "a network that fails at once");
    Fixture retried{ResizeMode::stretch, 2};
    const int after_start = retried.model->calls;
    expect(retried.run({crops[0]})[0] == expected[0] && retried.model->calls == after_start,
           "a capture that fails is tried again");

    std::atomic<bool> is_running{true};
    auto application = std::async(std::launch::async, [&] {
        const OnDevice current{0};
        bool works = true;
        for (; is_running; std::this_thread::yield())
            works &= cudaDeviceSynchronize() == cudaSuccess;
        return works;
    });
    const bool same = gpu.run(crops) == expected;
    is_running = false;
    expect(application.get() && same, "another thread synchronises the device meanwhile");
}

// A model whose outputs are random numbers that were drawn beforehand. Each position in the batch
// has its own: the first has no boxes, the last has so many that their masks outgrow the
// prototypes, and the others have a few.
class Recording final : public GpuModel {
public:
    explicit Recording(const Spec& spec) {
        std::minstd_rand random;
        std::uniform_real_distribution<float> number{-1, 1};
        for (const Output& output : spec.outputs) {
            PinnedBytes& memory = memory_[output.name];
            memory = allocate_pinned(kTaskBatch * output.bytes());
            outputs[output.name] = {memory.get(), output.values()};
            float* values = reinterpret_cast<float*>(memory.get());
            const bool is_position =
                output.name == kKeypointsOutput || output.name == kRotatedOutput;
            for (std::size_t i = 0; i < kTaskBatch * output.values(); ++i) {
                values[i] = output.type == DataType::int32 ? 0 : number(random);
                if (is_position) values[i] = (values[i] + 1) * kSide / 2;
                // A few of the boxes lie outside the image, or are inverted.
                if (output.name == kBoxesOutput)
                    values[i] = i % 4 < 2 ? 12 + 16 * values[i] : values[i - 2] + 6 + 8 * values[i];
            }
        }
        const int counts[kTaskBatch] = {0, 7, 5, kRows};
        std::memcpy(memory_.at(kCountOutput).get(), counts, sizeof counts);
    }

    void enqueue(int batch, const Bindings& bindings, cudaStream_t stream) override {
        ++calls;
        for (const auto& [name, output] : outputs)
            check(cudaMemcpyAsync(bindings.outputs.at(name), output.data, 4 * batch * output.values,
                                  cudaMemcpyHostToDevice, stream),
                  "upload an output");
    }

    bool is_capturable(int, cudaStream_t) override { return true; }

    static constexpr int kTaskBatch = 4;
    BatchOutputs outputs;
    int calls = 0;

private:
    std::map<std::string, PinnedBytes> memory_;
};

struct Described final : Network {
    std::unique_ptr<Runner> make_runner() const override { return nullptr; }
};

// Returns every number of every detection. The kernels round as the CPU does, so these are equal.
std::vector<float> numbers_in(const Detections& found) {
    std::vector<float> all;
    for (const Detection& one : found) {
        all.insert(all.end(), {one.left, one.top, one.right, one.bottom, one.confidence});
        all.insert(all.end(), one.mask.pixels.begin(), one.mask.pixels.end());
        for (const auto& [x, y, score] : one.keypoints) all.insert(all.end(), {x, y, score});
        if (one.oriented) all.push_back(one.oriented->angle);
    }
    return all;
}

// The results through the pipeline must be those that the CPU reads from the model's own outputs.
void check_task(Task task, const Bytes& pixels) {
    Described network;
    Spec& spec = network.spec;
    spec.task = task, spec.task_options = {8, 2, 5, 3}, spec.labels = {"thing"};
    spec.width = spec.height = kSide, spec.resize_mode = ResizeMode::rounded_letterbox;
    spec.max_detections = kRows, spec.outputs = task_outputs(spec);
    const OnDevice current{0};
    auto made = std::make_unique<Recording>(spec);
    const Recording& model = *made;
    Pipeline pipeline{spec, Recording::kTaskBatch, 0, std::move(made)};
    const int calls = model.calls;

    // Each batch has other sizes, and the tiny images need a wider margin around their boxes.
    std::vector<Image> images;
    for (const int width : {90, 150, 3, 64, 40, 2, 131, 5, 33, 77, 101})
        images.push_back(validate_image({pixels.data(), width, width * 3 / 4 + 1, 3 * kWidth}));
    std::size_t done = 0, objects = 0, cropped = 0, whole = 0;
    bool same = true;
    pipeline.run(images, kThresholds, [&](const BatchOutputs& outputs, int count) {
        for (int i = 0; i < count; ++i, ++done) {
            const Image& image = images[done];
            const auto found = read_detections({network, outputs, i, image}).detections;
            const auto on_cpu = read_detections({network, model.outputs, i, image}).detections;
            same = same && numbers_in(found) == numbers_in(on_cpu);
            objects += found.size();
            if (found.empty() || !outputs.count(kMaskWindows)) continue;
            ++(*outputs.at(kMaskWindows).of_image<int>(i) == kWholePrototypes ? whole : cropped);
        }
    });
    expect(same && done == images.size() && objects > 100, "a task's results");
    expect(model.calls == calls, "each of its batches replays a graph");
    if (task == Task::segment) expect(cropped > 2 && whole == 2, "crops, or else the prototypes");
}

}  // namespace

int main() try {
    const Bytes pixels{std::istreambuf_iterator<char>{std::cin}, {}};
    expect(pixels.size() == 3 * kWidth * kHeight, "the input is a BGR image");
    Fixture gpu;
    expect(gpu.model->last_input.get()[0] == 0, "the network has run once the pipeline is made");
    const Rows found = gpu.run({{pixels.data(), kWidth, kHeight, 0}})[0];
    for (const auto& row : found)
        for (const float value : row) std::cout << value << ' ';
    check_formats(pixels);
    check_device_images(gpu, pixels);
    Fixture antialiased{ResizeMode::antialiased_crop};
    check_device_images(antialiased, pixels);
    check_lists(gpu, pixels);
    for (const Task task : {Task::segment, Task::pose, Task::obb}) check_task(task, pixels);
} catch (const std::exception& error) {
    std::cerr << "failed: " << error.what() << '\n';
    return 1;
}
