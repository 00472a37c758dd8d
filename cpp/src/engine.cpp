// Loads a TensorRT engine, checks it against its description, and makes its execution contexts.
#include "engine.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>

#include "gpu.h"
#include "pipeline.h"
#include "plugins.h"
#include "settings.h"

namespace yolo_deploy::detail {
namespace {

namespace trt = nvinfer1;

// An engine's name is one of these prefixes, followed by its spec as JSON.
constexpr std::string_view kWithPlugins = "yolo-deploy plugins ";
constexpr std::string_view kWithoutPlugins = "yolo-deploy standard ";

// This is a plain array because a static Model may log after its thread's objects are destroyed.
thread_local char logged_errors[4096];

class Logger final : public trt::ILogger, public trt::ILoggerFinder {
    void log(Severity severity, const char* message) noexcept override {
        if (severity > Severity::kERROR) return;
        const std::size_t used = std::strlen(logged_errors);
        std::snprintf(logged_errors + used, sizeof logged_errors - used, "\n  %s", message);
    }
    trt::ILogger* findLogger() override { return this; }
};

// TensorRT keeps the first logger that it is given for the life of the process.
Logger& logger() {
    static Logger* const only = new Logger;
    return *only;
}

// With no driver, TensorRT does not fail cleanly.
void require_gpu(int device, const std::string& source) {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count))
        throw Error(source + " needs an NVIDIA GPU, and none can be used: " +
                    cudaGetErrorString(status) + ". On the CPU, use the .onnx file.");
    if (device >= count)
        throw Error("there is no GPU " + std::to_string(device) + ". Choose one from 0 to " +
                    std::to_string(count - 1) + ".");
}

Error load_failure(const std::string& source) {
    return tensorrt_failure(source + " does not load: it is damaged, or was built for another " +
                            "TensorRT version or GPU. Run `yolo-deploy build` on the ONNX file " +
                            "on this machine.");
}

std::int64_t values_per_image(const trt::Dims& shape) {
    std::int64_t values = 1;
    for (int axis = 1; axis < shape.nbDims; ++axis) values *= shape.d[axis];
    return values;
}

// One thread's execution contexts. They never run at once, so they share the scratch memory.
class Contexts final : public GpuModel {
public:
    explicit Contexts(const Engine& engine)
        : engine_(engine), scratch_(allocate(std::max<std::size_t>(engine.scratch_bytes(), 1))) {
        if (engine.label_bytes) labels = allocate(engine.batch * engine.label_bytes);
    }

    void enqueue(int batch, const Bindings& bindings, cudaStream_t stream) override {
        forget_tensorrt_errors();
        trt::IExecutionContext& context = for_batch(batch);
        const auto bind = [&](const char* name, void* address) {
            if (!context.setTensorAddress(name, address))
                throw tensorrt_failure("TensorRT could not bind " + std::string{name} + ".");
        };
        bind(kInput, bindings.input);
        if (!engine_.fixed_thresholds)
            for (std::size_t i = 0; i < engine_.spec.threshold_inputs(); ++i)
                bind(kThresholdInputs[i], bindings.thresholds[i]);
        for (const auto& [name, address] : bindings.outputs) bind(name.c_str(), address);
        if (labels) bind(kLabelsOutput, labels.get());
        if (!context.enqueueV3(stream))
            throw tensorrt_failure("TensorRT could not run " + engine_.source + ".");
    }

    // Without plugins, NMS is a loop whose length the host must read from the GPU.
    bool is_capturable([[maybe_unused]] int batch, [[maybe_unused]] cudaStream_t stream) override {
#ifdef TRT_MAJOR_RTX
        if (!for_batch(batch).isStreamCapturable(stream)) return false;
#endif
        return engine_.has_plugins;
    }

    DeviceBytes labels;

private:
    // Each batch size has its own context, since a change of shape invalidates captured graphs.
    trt::IExecutionContext& for_batch(int batch) {
        auto& context = contexts_[batch];
        if (!context) {
            context = engine_.make_context(batch);
            context->setDeviceMemoryV2(scratch_.get(), engine_.scratch_bytes());
        }
        return *context;
    }

    const Engine& engine_;
    DeviceBytes scratch_;
    std::map<int, std::unique_ptr<trt::IExecutionContext>> contexts_;
};

}  // namespace

Error tensorrt_failure(const std::string& what) {
    const Error error{what + logged_errors};
    forget_tensorrt_errors();
    return error;
}

void forget_tensorrt_errors() { logged_errors[0] = '\0'; }

Engine::Engine(const std::string& plan, const std::string& file, const ModelOptions& options)
    : device(options.device) {
    source = file;
    on_gpu = true;
    if (!options.trust_engine && plan.find("getCreators") != std::string::npos)
        throw Error(source + " carries a plugin library, whose code would run when it is loaded. " +
                    "If you trust it, add --trust-engine, or set ModelOptions::trust_engine.");
    require_gpu(device, source);
    const OnDevice current{device};
    try {
        // Our own plugins are tried first, so that an engine's embedded code runs only if needed.
        if (!deserialize(plan, false) && !(options.trust_engine && deserialize(plan, true)))
            throw load_failure(source);
        read_description();
        check_tensors();
#ifdef TRT_MAJOR_RTX
        config_.reset(engine_->createRuntimeConfig());
        if (!config_) throw tensorrt_failure("TensorRT could not configure " + source + ".");
        config_->setExecutionContextAllocationStrategy(
            trt::ExecutionContextAllocationStrategy::kUSER_MANAGED);
        // By default the fast kernels arrive later, and a graph would keep the slow ones.
        config_->setDynamicShapesKernelSpecializationStrategy(
            trt::DynamicShapesKernelSpecializationStrategy::kEAGER);
        cache_.emplace(*config_, plan, device);
#endif
        if (label_bytes) read_labels();
    } catch (...) {
        release();
        throw;
    }
}

Engine::~Engine() {
    const OnDevice current{device};
    release();
}

void Engine::release() noexcept {
#ifdef TRT_MAJOR_RTX
    config_.reset();
    cache_.reset();
#endif
    engine_.reset();
    runtime_.reset();
}

bool Engine::deserialize(const std::string& plan, bool allow_embedded_code) {
    forget_tensorrt_errors();
    runtime_.reset(trt::createInferRuntime(logger()));
    if (!runtime_) throw tensorrt_failure("TensorRT could not start. Check the GPU's driver.");
    runtime_->setEngineHostCodeAllowed(allow_embedded_code);
    if (!allow_embedded_code) {
        // That flag does not stop a plugin library, but TensorRT needs a file to load one from.
        runtime_->setTempfileControlFlags(0);
        set_plugin_logger(&logger());
        // The runtime's own registry is used, so that the application's is left alone.
        for (auto* creator : plugin_creators())
            runtime_->getPluginRegistry().registerCreator(*creator, kPluginNamespace);
    }
    engine_.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
    return engine_ != nullptr;
}

void Engine::read_description() {
    const std::string_view name = engine_->getName();
    has_plugins = name.rfind(kWithPlugins, 0) == 0;
    if (!has_plugins && name.rfind(kWithoutPlugins, 0) != 0)
        throw Error(source + " does not describe its preprocessing. Make it with "
                             "`yolo-deploy build`.");
    spec = parse_spec(name.substr((has_plugins ? kWithPlugins : kWithoutPlugins).size()), source);
}

// The pipeline sizes its buffers by the description, so the tensors must agree with it.
void Engine::check_tensors() {
    std::map<std::string, std::int64_t> found, expected{{kInput, spec.input_values()}};
    for (int i = 0; i < engine_->getNbIOTensors(); ++i) {
        const char* name = engine_->getIOTensorName(i);
        found[name] = values_per_image(engine_->getTensorShape(name));
    }
    for (Output& output : spec.outputs) {
        // Before format 2, a classifier's labels alone gave its size, and they may not be read yet.
        if (!output.values()) output.shape = {static_cast<int>(found[output.name])};
        expected[output.name] = output.values();
    }
    fixed_thresholds = !found.count(kThresholdInputs[0]);
    if (!fixed_thresholds)
        for (std::size_t i = 0; i < spec.threshold_inputs(); ++i) expected[kThresholdInputs[i]] = 1;
    if (const auto labels = found.find(kLabelsOutput); labels != found.end() && labels->second > 0)
        label_bytes = 4 * (expected[kLabelsOutput] = labels->second);
    if (found != expected)
        throw Error(source + " has inputs or outputs that do not match its description. Make it "
                             "with `yolo-deploy build`.");
    batch = static_cast<int>(
        engine_->getProfileShape(kInput, 0, trt::OptProfileSelector::kMAX).d[0]);
}

// Labels that do not fit in the engine's name are an output. Reading them takes one run of the
// engine, which a Pipeline does as it starts.
void Engine::read_labels() {
    auto contexts = std::make_unique<Contexts>(*this);
    const unsigned char* output = contexts->labels.get();
    const Pipeline has_run{spec, 1, device, std::move(contexts)};
    std::string text(label_bytes, ' ');
    check(cudaMemcpy(text.data(), output, text.size(), cudaMemcpyDeviceToHost), "read the labels");
    spec.labels = parse_labels(text, source);
}

std::size_t Engine::scratch_bytes() const { return engine_->getDeviceMemorySizeV2(); }

std::unique_ptr<trt::IExecutionContext> Engine::make_context(int images) const {
    const std::lock_guard turn{making_context_};
#ifdef TRT_MAJOR_RTX
    const auto setting = config_.get();
#else
    const auto setting = trt::ExecutionContextAllocationStrategy::kUSER_MANAGED;
#endif
    std::unique_ptr<trt::IExecutionContext> context{engine_->createExecutionContext(setting)};
    if (!context) throw tensorrt_failure("TensorRT could not make a context for " + source + ".");
    for (int i = 0; i < engine_->getNbIOTensors(); ++i) {
        const char* name = engine_->getIOTensorName(i);
        if (engine_->getTensorIOMode(name) != trt::TensorIOMode::kINPUT) continue;
        trt::Dims shape = engine_->getTensorShape(name);
        shape.d[0] = images;
        if (!context->setInputShape(name, shape))
            throw tensorrt_failure(source + " takes no batch of " + std::to_string(images) + ".");
    }
    return context;
}

std::unique_ptr<Runner> Engine::make_runner() const {
    const OnDevice current{device};
    std::unique_ptr<Runner> runner;
    const auto make = [&] {
        runner = std::make_unique<Pipeline>(spec, batch, device, std::make_unique<Contexts>(*this));
    };
#ifdef TRT_MAJOR_RTX
    // The first runner compiles the kernels. The others wait, so none runs while they are saved.
    std::call_once(first_runner_, [&] {
        make();
        cache_->save();
    });
#endif
    if (!runner) make();
    return runner;
}

std::shared_ptr<Network> open_engine(const std::string& plan, const std::string& source,
                                     const ModelOptions& options) {
    return std::make_shared<Engine>(plan, source, options);
}

}  // namespace yolo_deploy::detail
