// Implements Detector, which checks its arguments, runs the back end and reads the results.
#include <sstream>

#include "detect_task.h"
#include "network.h"
#include "preprocessing.h"

namespace yolo_deploy {
namespace {

using detail::Network;
using detail::ThresholdValues;

// Returns the given thresholds with defaults for the rest, or throws if the model cannot obey them.
ThresholdValues resolve(const Thresholds& given, const ThresholdValues& defaults,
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
    const ThresholdValues& own = network.spec.thresholds;
    for (std::size_t i = network.spec.threshold_inputs(); i < values.size(); ++i)
        if (values[i] != own[i])
            refuse(network.spec.name, " has no NMS, so ", detail::kThresholdInputs[i],
                   " does not apply. Leave it unset.");
    if (network.fixed_thresholds && values != own)
        refuse("this engine's thresholds are fixed at confidence ", own[0], " and IoU ", own[1],
               ". To change them, build it with --no-fixed-thresholds.");
    return values;
}

}  // namespace

struct Detector::State {
    std::shared_ptr<const Network> network;  // It comes first, so that it outlives the runner.
    ThresholdValues thresholds;
    std::unique_ptr<detail::Runner> runner;
    std::vector<bool> truncated{};
};

Detector::Detector(const Model& model, const Thresholds& thresholds) {
    const auto& network = model.network_;
    if (model.task() == Task::classify)
        throw Error(network->source + " is a classifier, so it finds no boxes. Use a Classifier.");
    const ThresholdValues values = resolve(thresholds, network->spec.thresholds, *network);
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
    const ThresholdValues values = resolve(thresholds, state_->thresholds, network);
    std::vector<Image> images;
    for (const Image& image : given) images.push_back(detail::validate_image(image));

    std::vector<Detections> found;
    state_->truncated.clear();
    state_->runner->run(images, values, [&](const detail::BatchOutputs& outputs, int count) {
        for (int i = 0; i < count; ++i) {
            auto result = detail::read_detections({network, outputs, i, images[found.size()]});
            found.push_back(std::move(result.detections));
            state_->truncated.push_back(result.truncated);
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
