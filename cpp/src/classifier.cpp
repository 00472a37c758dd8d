// Implements Classifier, which runs the back end and copies each image's probabilities.
#include <algorithm>
#include <cmath>

#include "network.h"
#include "preprocessing.h"

namespace yolo_deploy {

struct Classifier::State {
    // It comes first, so that it outlives the runner.
    std::shared_ptr<const detail::Network> network;
    std::unique_ptr<detail::Runner> runner;
};

Classifier::Classifier(const Model& model) {
    const auto& network = model.network_;
    if (model.task() != Task::classify)
        throw Error(network->source + " finds boxes, and is not a classifier. Use a Detector.");
    state_ = std::make_unique<State>(State{network, network->make_runner()});
}

Classifier::Classifier(Classifier&&) noexcept = default;
Classifier& Classifier::operator=(Classifier&&) noexcept = default;
Classifier::~Classifier() = default;

Classification Classifier::classify(const Image& image) {
    return std::move(classify(std::vector<Image>{image}).front());
}

std::vector<Classification> Classifier::classify(const std::vector<Image>& given) {
    if (!state_) throw Error("this Classifier has been moved from. Use the one that it moved to.");
    const detail::Network& network = *state_->network;
    std::vector<Image> images;
    for (const Image& image : given) images.push_back(detail::validate_image(image));

    std::vector<Classification> results;
    const auto is_finite = [](float value) { return std::isfinite(value); };
    const auto read = [&](const detail::BatchOutputs& outputs, int count) {
        const detail::OutputView& output = outputs.at(detail::kProbabilitiesOutput);
        if (output.values != network.spec.labels.size())
            throw detail::spec_mismatch(network.source, "a number of classes");
        for (int i = 0; i < count; ++i) {
            const float *first = output.of_image<float>(i), *end = first + output.values;
            if (!std::all_of(first, end, is_finite))
                throw detail::spec_mismatch(network.source, "a probability");
            results.push_back({{first, end}});
        }
    };
    state_->runner->run(images, network.spec.thresholds, read);
    return results;
}

}  // namespace yolo_deploy
