// Implements Model, which opens a file with the back end that its suffix calls for.
#include "files.h"
#include "network.h"

namespace yolo_deploy {
namespace {

std::shared_ptr<detail::Network> open(const std::filesystem::path& path,
                                      const ModelOptions& options) {
    if (options.threads < 0 || options.device < 0)
        throw Error("a model's `threads` and `device` cannot be negative.");
    const std::string source = path.string(), suffix = detail::lower_suffix(path);
    if (suffix != ".onnx" && suffix != ".engine" && suffix != ".plan" && suffix != ".trt")
        throw Error(source + " is neither an .onnx file nor an engine (.engine, .plan, .trt). "
                             "Make one with `yolo-deploy export`.");
    std::string content =
        detail::read_file(path, suffix == ".onnx" ? detail::kMaxParsedBytes : UINT64_MAX);
    if (suffix == ".onnx") {
#ifdef YOLO_DEPLOY_WITH_ONNXRUNTIME
        return detail::open_onnx(std::move(content), source, options);
#else
        throw Error(source + " needs ONNX Runtime, and this library was built without it. Build "
                             "it again with -DONNXRUNTIME_ROOT=DIR, or use an engine.");
#endif
    }
    if (content[0] == '\x08')  // This is the tag of an ONNX file's first field.
        throw Error(source + " is an ONNX file, not an engine. Rename it to end in .onnx, and "
                             "make an engine of it with `yolo-deploy build`.");
#ifdef YOLO_DEPLOY_WITH_TENSORRT
    return detail::open_engine(content, source, options);
#else
    throw Error(source + " needs TensorRT, and this library was built without it. Build it again "
                         "with -DTENSORRT_ROOT=DIR, or use the .onnx file.");
#endif
}

}  // namespace

Model::Model(const std::filesystem::path& artifact, const ModelOptions& options)
    : network_(open(artifact, options)) {}

const std::string& Model::name() const { return network_->spec.name; }
Task Model::task() const { return network_->spec.task; }
int Model::width() const { return network_->spec.width; }
int Model::height() const { return network_->spec.height; }
int Model::batch() const { return network_->batch; }
bool Model::on_gpu() const { return network_->on_gpu; }
const std::vector<std::string>& Model::labels() const { return network_->spec.labels; }

const std::string& Model::label(int class_id) const {
    if (class_id < 0 || class_id >= static_cast<int>(labels().size()))
        throw Error(name() + " has " + std::to_string(labels().size()) + " classes, so no class " +
                    std::to_string(class_id) + ".");
    return labels()[class_id];
}

Thresholds Model::thresholds() const {
    const auto [confidence, iou, agnostic] = network_->spec.thresholds;
    return {confidence, iou, agnostic != 0};
}

}  // namespace yolo_deploy
