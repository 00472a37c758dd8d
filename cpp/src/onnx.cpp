// The artifact on ONNX Runtime's CPU kernels.
#include <onnxruntime_cxx_api.h>

#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "cores.h"
#include "fitting.h"
#include "network.h"
#include "onnx_file.h"

namespace yolo_deploy::detail {
namespace {

// Without VNNI, x86 sums pairs of uint8 x int8 products in 16 bits. uint8 weights avoid that.
bool int8_products_saturate() {
#ifdef __x86_64__
    unsigned eax = 0, unused;
    const bool avx_vnni = __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) && eax >> 4 & 1;
    return !avx_vnni && !__builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

// Never destroyed, so that a Model may be a static of the host application.
Ort::Env& environment() {
    static Ort::Env* const only = [] {
        // Recent versions report to Microsoft by default, from the moment that they start.
        setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
        auto* const made = new Ort::Env{ORT_LOGGING_LEVEL_FATAL, "yolo_deploy"};
        // On Windows it does not read that variable.
        if (std::getenv("ORT_DISABLE_TELEMETRY") == std::string{"1"}) made->DisableTelemetryEvents();
        return made;
    }();
    return *only;
}

Ort::SessionOptions session_options(int threads) {
    Ort::SessionOptions options;
    // It throws its errors as well, and would warn that each threshold is an optional input.
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    // ONNX Runtime's default, 0, takes every core even from a process that may use only a few.
    options.SetIntraOpNumThreads(threads ? threads : allowed_cores());
    // Workers that spin on after a run take cores from the resize and from the caller.
    options.AddConfigEntry("session.force_spinning_stop", "1");
    // The stored form has already chosen its integer kernels.
    options.AddConfigEntry("session.disable_quant_qdq", "1");
    options.AddConfigEntry("session.x64quantprecision", int8_products_saturate() ? "1" : "0");
    return options;
}

Error runtime_failure(const std::string& source, const Ort::Exception& error) {
    return Error("ONNX Runtime " + std::string{OrtGetApiBase()->GetVersionString()} +
                 " cannot run " + source + ": " + error.what() +
                 "\nExport it again, or upgrade ONNX Runtime.");
}

// Before a Detector sizes its buffer by the description.
void check_input(const Ort::Session& session, const Spec& spec, const std::string& source) {
    // Simplifiers turn the optional threshold inputs into constants.
    if (session.GetInputCount() + session.GetOverridableInitializerCount() <= kThresholdInputs.size())
        throw Error("another tool has removed the threshold inputs of " + source +
                    ". Use the file that `yolo-deploy export` wrote.");
    Ort::AllocatorWithDefaultOptions allocator;
    for (std::size_t i = 0; i < session.GetInputCount(); ++i) {
        if (std::string_view{session.GetInputNameAllocated(i, allocator).get()} != kInput) continue;
        const Ort::TypeInfo type = session.GetInputTypeInfo(i);
        if (type.GetONNXType() != ONNX_TYPE_TENSOR) break;
        const auto shape = type.GetTensorTypeAndShapeInfo().GetShape();
        if (shape.size() == 4 && shape[1] == spec.channels() && shape[2] == spec.height &&
            shape[3] == spec.width)
            return;
    }
    throw ruled_out(source, "an input");
}

class OnnxNetwork final : public Network {
public:
    OnnxNetwork(const std::string& content, int threads)
        : session{environment(), content.data(), content.size(), session_options(threads)} {}

    std::unique_ptr<Runner> make_runner() const override;

    mutable Ort::Session session;  // Run() is safe across threads, though it is not const.
};

class OnnxRunner final : public Runner {
public:
    explicit OnnxRunner(const OnnxNetwork& network)
        : network_(network), input_(network.spec.input_values()) {}

    void run(const std::vector<Image>& images, const ThresholdValues& thresholds,
             const ReadTables& read) override {
        for (const Image& image : images) read(run_one(image, thresholds), 1);
    }

private:
    Tables run_one(const Image& image, const ThresholdValues& thresholds) {
        if (image.memory != Memory::host)
            throw Error(network_.source + " runs on the CPU, so it cannot read a device image. "
                                          "Use an engine, or copy the image to the host.");
        fill_input(image, network_.spec, input_.data());
        try {
            infer(thresholds);
            const int* count = output<int>(0, 0);
            return {count, reinterpret_cast<const Box*>(output<float>(1, *count)),
                    output<float>(2, *count), output<int>(3, *count)};
        } catch (const Ort::Exception& error) {
            throw runtime_failure(network_.source, error);
        }
    }

    void infer(ThresholdValues thresholds) {
        const Spec& spec = network_.spec;
        const auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
        const int64_t shape[] = {1, spec.channels(), spec.height, spec.width};
        std::vector<const char*> names{kInput};
        names.insert(names.end(), kThresholdInputs.begin(), kThresholdInputs.end());
        std::vector<Ort::Value> inputs;
        inputs.push_back(Ort::Value::CreateTensor(cpu, input_.data(), input_.size(), shape, 4));
        for (float& value : thresholds)
            inputs.push_back(Ort::Value::CreateTensor(cpu, &value, 1, shape, 1));
        outputs_ = network_.session.Run(Ort::RunOptions{nullptr}, names.data(), inputs.data(),
                                        inputs.size(), kOutputs.data(), kOutputs.size());
    }

    template <class Value>
    const Value* output(int index, int boxes) const {
        const auto info = outputs_[index].GetTensorTypeAndShapeInfo();
        if (info.GetElementType() != Ort::TypeToTensorType<Value>::type ||
            info.GetElementCount() != network_.spec.output_values(boxes)[index])
            throw ruled_out(network_.source, std::string{"a "} + kOutputs[index]);
        return outputs_[index].GetTensorData<Value>();
    }

    const OnnxNetwork& network_;
    std::vector<float> input_;
    std::vector<Ort::Value> outputs_;
};

std::unique_ptr<Runner> OnnxNetwork::make_runner() const {
    return std::make_unique<OnnxRunner>(*this);
}

}  // namespace

std::shared_ptr<Network> open_onnx(std::string content, const std::string& source,
                                   const ModelOptions& options) {
    Spec spec = prepare_for_cpu(content, source);
    try {
        auto network = std::make_shared<OnnxNetwork>(content, options.threads);
        check_input(network->session, spec, source);
        network->source = source;
        network->spec = std::move(spec);
        return network;
    } catch (const Ort::Exception& error) {
        throw runtime_failure(source, error);
    }
}

}  // namespace yolo_deploy::detail
