// The back end's tables as boxes in source pixels.
#include <cmath>
#include <sstream>

#include "fitting.h"
#include "network.h"

namespace yolo_deploy {
namespace {

using detail::Network;
using detail::ruled_out;
using detail::ThresholdValues;

ThresholdValues settle(const Thresholds& given, const ThresholdValues& defaults,
                       const Network& network) {
    const ThresholdValues values{given.confidence.value_or(defaults[0]),
                                 given.iou.value_or(defaults[1]),
                                 given.agnostic.value_or(defaults[2] != 0) ? 1.0f : 0.0f};
    const auto refuse = [](const auto&... parts) {
        std::ostringstream message;
        (message << ... << parts);
        throw Error(message.str());
    };
    for (std::size_t i = 0; i < values.size(); ++i)
        if (!(values[i] >= 0 && values[i] <= 1))
            refuse(detail::kThresholdInputs[i], " must be between 0 and 1, not ", values[i], ".");
    if (const auto& fixed = network.spec.thresholds; network.fixed_thresholds && values != fixed)
        refuse("this engine's thresholds are fixed at confidence ", fixed[0], " and IoU ", fixed[1],
               ". To change them, build it with --no-fixed-thresholds.");
    return values;
}

Detections read_boxes(const detail::Tables& tables, int index, const Image& image,
                      const Network& network) {
    const detail::Spec& spec = network.spec;
    // Outputs that grow come one image at a time.
    const int count = tables.counts[index], first = index * spec.max_detections;
    if (count < 0 || count > spec.most_boxes()) throw ruled_out(network.source, "a box count");
    const Frame frame = detail::describe_frame(image, spec);
    Detections found;
    found.reserve(count);
    for (int row = first; row < first + count; ++row) {
        const int class_id = tables.classes[row];
        if (class_id < 0 || class_id >= static_cast<int>(spec.labels.size()))
            throw ruled_out(network.source, "a class, " + std::to_string(class_id) + ",");
        const Box box = detail::to_source(tables.boxes[row], image, frame);
        if (!std::isfinite(box.left + box.top + box.right + box.bottom + tables.scores[row]))
            throw ruled_out(network.source, "a box or score");
        found.push_back({box.left, box.top, box.right, box.bottom, tables.scores[row], class_id});
    }
    return found;
}

bool is_truncated(const detail::Tables& tables, int index, const detail::Spec& spec) {
    const int rows = spec.max_detections;
    return tables.counts[index] == spec.most_boxes() ||
           (rows && tables.classes[(index + 1) * rows - 1] == kMoreCandidates);
}

}  // namespace

struct Detector::State {
    std::shared_ptr<const Network> network;  // First, so that it outlives the runner.
    ThresholdValues thresholds;
    std::unique_ptr<detail::Runner> runner;
    std::vector<bool> truncated{};
};

Detector::Detector(const Model& model, const Thresholds& thresholds) {
    const auto& network = model.network_;
    const ThresholdValues values = settle(thresholds, network->spec.thresholds, *network);
    state_ = std::make_unique<State>(State{network, values, network->make_runner()});
}

Detector::Detector(Detector&&) noexcept = default;
Detector& Detector::operator=(Detector&&) noexcept = default;
Detector::~Detector() = default;

Detections Detector::detect(const Image& image, const Thresholds& thresholds) {
    return std::move(detect(std::vector<Image>{image}, thresholds).front());
}

std::vector<Detections> Detector::detect(const std::vector<Image>& given,
                                         const Thresholds& thresholds) {
    if (!state_) throw Error("this Detector has been moved from. Use the one that it moved to.");
    const Network& network = *state_->network;
    const ThresholdValues values = settle(thresholds, state_->thresholds, network);
    std::vector<Image> images;
    for (const Image& image : given) images.push_back(detail::checked(image));

    std::vector<Detections> found;
    state_->truncated.clear();
    state_->runner->run(images, values, [&](const detail::Tables& tables, int count) {
        for (int i = 0; i < count; ++i) {
            found.push_back(read_boxes(tables, i, images[found.size()], network));
            state_->truncated.push_back(is_truncated(tables, i, network.spec));
        }
    });
    return found;
}

bool Detector::truncated(std::size_t image) const {
    if (!state_ || image >= state_->truncated.size())
        throw Error("the last call of detect() had no image " + std::to_string(image) + ".");
    return state_->truncated[image];
}

}  // namespace yolo_deploy
