// The ONNX Runtime back end, which runs an .onnx file on the CPU.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "cores.h"
#include "network.h"
#include "onnx_file.h"
#include "preprocessing.h"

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

// The environment is never destroyed, so that an application may keep a Model in a static.
Ort::Env& environment() {
    static Ort::Env* const only = [] {
        // Recent versions report to Microsoft by default, from the moment that they start.
        setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
        auto* const made = new Ort::Env{ORT_LOGGING_LEVEL_FATAL, "yolo_deploy"};
        // On Windows, ONNX Runtime does not read that variable.
        if (std::getenv("ORT_DISABLE_TELEMETRY") == std::string{"1"})
            made->DisableTelemetryEvents();
        return made;
    }();
    return *only;
}

Ort::SessionOptions session_options(int threads) {
    Ort::SessionOptions options;
    // The runtime also throws its errors, and would warn that each threshold is an optional input.
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    // ONNX Runtime's default, 0, takes every core even from a process that may use only a few.
    options.SetIntraOpNumThreads(threads ? threads : allowed_cores());
    // Workers that spin on after a run take cores from the resize and from the caller.
    options.AddConfigEntry("session.force_spinning_stop", "1");
    // The stored CPU graph has already chosen its integer kernels.
    options.AddConfigEntry("session.disable_quant_qdq", "1");
    options.AddConfigEntry("session.x64quantprecision", int8_products_saturate() ? "1" : "0");
    return options;
}

Error runtime_failure(const std::string& source, const Ort::Exception& error) {
    return Error("ONNX Runtime " + std::string{OrtGetApiBase()->GetVersionString()} +
                 " cannot run " + source + ": " + error.what() +
                 "\nExport it again, or upgrade ONNX Runtime.");
}

// Throws unless the graph has the inputs that the spec describes, since buffers are sized by it.
void check_inputs(const Ort::Session& session, const Spec& spec, const std::string& source) {
    Ort::AllocatorWithDefaultOptions allocator;
    std::set<std::string> names;
    for (std::size_t i = 0; i < session.GetInputCount(); ++i)
        names.insert(session.GetInputNameAllocated(i, allocator).get());
    for (std::size_t i = 0; i < session.GetOverridableInitializerCount(); ++i)
        names.insert(session.GetOverridableInitializerNameAllocated(i, allocator).get());
    // Simplifiers turn the optional threshold inputs into constants.
    for (std::size_t i = 0; i < spec.threshold_inputs(); ++i)
        if (!names.count(kThresholdInputs[i]))
            throw Error("another tool has removed the threshold inputs of " + source +
                        ". Use the file that `yolo-deploy export` wrote.");
    for (std::size_t i = 0; i < session.GetInputCount(); ++i) {
        if (std::string_view{session.GetInputNameAllocated(i, allocator).get()} != kInput) continue;
        const Ort::TypeInfo type = session.GetInputTypeInfo(i);
        if (type.GetONNXType() != ONNX_TYPE_TENSOR) break;
        const auto shape = type.GetTensorTypeAndShapeInfo().GetShape();
        if (shape.size() == 4 && shape[1] == spec.channels() && shape[2] == spec.height &&
            shape[3] == spec.width)
            return;
    }
    throw spec_mismatch(source, "an input");
}

class OnnxNetwork final : public Network {
public:
    OnnxNetwork(const std::string& content, int threads)
        : session{environment(), content.data(), content.size(), session_options(threads)} {}

    std::unique_ptr<Runner> make_runner() const override;

    mutable Ort::Session session;  // Run() is safe across threads, though it is not const.
};

// Runs one image at a time, so that each image's outputs can grow to hold its boxes.
class OnnxRunner final : public Runner {
public:
    explicit OnnxRunner(const OnnxNetwork& network)
        : network_(network), input_(network.spec.input_values()) {
        input_names_.insert(input_names_.end(), kThresholdInputs.begin(),
                            kThresholdInputs.begin() + network.spec.threshold_inputs());
        for (const Output& output : network.spec.outputs)
            output_names_.push_back(output.name.c_str());
    }

    void run(const std::vector<Image>& images, const ThresholdValues& thresholds,
             const OnBatch& on_batch) override {
        for (const Image& image : images) on_batch(run_one(image, thresholds), 1);
    }

private:
    const BatchOutputs& run_one(const Image& image, const ThresholdValues& thresholds) {
        if (image.memory != Memory::host)
            throw Error(network_.source + " runs on the CPU, so it cannot read a device image. "
                                          "Use an engine, or copy the image to the host.");
        fill_input(image, network_.spec, input_.data());
        try {
            infer(thresholds);
            for (std::size_t i = 0; i < tensors_.size(); ++i)
                outputs_[output_names_[i]] = view(tensors_[i], network_.spec.outputs[i]);
            return outputs_;
        } catch (const Ort::Exception& error) {
            throw runtime_failure(network_.source, error);
        }
    }

    void infer(ThresholdValues thresholds) {
        const Spec& spec = network_.spec;
        const auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
        const int64_t shape[] = {1, spec.channels(), spec.height, spec.width};
        std::vector<Ort::Value> inputs;
        inputs.push_back(Ort::Value::CreateTensor(cpu, input_.data(), input_.size(), shape, 4));
        for (std::size_t i = 0; i < spec.threshold_inputs(); ++i)
            inputs.push_back(Ort::Value::CreateTensor(cpu, &thresholds[i], 1, shape, 1));
        tensors_ = network_.session.Run(Ort::RunOptions{nullptr}, input_names_.data(),
                                        inputs.data(), inputs.size(), output_names_.data(),
                                        output_names_.size());
    }

    // Returns a view of a tensor, or throws if its type or shape is not what the spec says.
    OutputView view(const Ort::Value& tensor, const Output& output) const {
        const auto info = tensor.GetTensorTypeAndShapeInfo();
        const auto type = output.type == DataType::int32 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
                                                         : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
        const std::vector<int64_t> shape = info.GetShape();
        std::vector<int64_t> expected{1};
        expected.insert(expected.end(), output.shape.begin(), output.shape.end());
        if (output.per_box && !network_.spec.max_detections && shape.size() > 1)
            expected[1] = std::max(expected[1], shape[1]);
        if (info.GetElementType() != type || shape != expected)
            throw spec_mismatch(network_.source, "a " + output.name);
        return {tensor.GetTensorRawData(), info.GetElementCount()};
    }

    const OnnxNetwork& network_;
    std::vector<const char*> input_names_{kInput}, output_names_;
    std::vector<float> input_;
    std::vector<Ort::Value> tensors_;  // They own the memory that `outputs_` points to.
    BatchOutputs outputs_;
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
        check_inputs(network->session, spec, source);
        network->source = source;
        network->spec = std::move(spec);
        return network;
    } catch (const Ort::Exception& error) {
        throw runtime_failure(source, error);
    }
}

}  // namespace yolo_deploy::detail
