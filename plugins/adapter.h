// The base class and the creator of both TensorRT plugins. The Python plugins in
// yolo_deploy/backends/tensorrt/plugins.py behave the same way.
#pragma once

#include <NvInferRuntime.h>

#include <cstring>
#include <type_traits>

#include "plugins.h"
#include "settings.h"

namespace yolo_deploy {

namespace trt = nvinfer1;

// Both plugins output a count, boxes, scores and classes for each image. Indices follow if the
// `indices` field is 1.
constexpr trt::DataType kOutputTypes[] = {trt::DataType::kINT32, trt::DataType::kFLOAT,
                                          trt::DataType::kFLOAT, trt::DataType::kINT32,
                                          trt::DataType::kINT32};

inline trt::PluginFieldType field_type(const std::vector<int>&) {
    return trt::PluginFieldType::kINT32;
}

inline trt::PluginFieldType field_type(const std::vector<float>&) {
    return trt::PluginFieldType::kFLOAT32;
}

// Holds a plugin's settings, and the PluginFieldCollection through which TensorRT reads them.
template <class Settings>
class Fields {
public:
    explicit Fields(Settings given = {}) : settings(std::move(given)) {
        settings.for_each_field([this](const char* name, const auto& values) {
            list_.emplace_back(name, values.data(), field_type(values),
                               static_cast<int32_t>(values.size()));
        });
        collection.nbFields = static_cast<int32_t>(list_.size());
        collection.fields = list_.data();
    }
    Fields(const Fields&) = delete;
    Fields& operator=(const Fields&) = delete;

    Settings settings;
    trt::PluginFieldCollection collection{};

private:
    std::vector<trt::PluginField> list_;
};

// Implements IPluginV3 for the derived class Self, which provides rows(), inputs(),
// accepts(input, type) and enqueue().
template <class Self, class SettingsType>
class Adapter : public trt::IPluginV3,
                public trt::IPluginV3OneCore,
                public trt::IPluginV3OneBuild,
                public trt::IPluginV3OneRuntime {
public:
    using Settings = SettingsType;

    explicit Adapter(const Settings& settings)
        : parameters_(settings.parameters()), fields_(settings) {}

    trt::IPluginCapability* getCapabilityInterface(
        trt::PluginCapabilityType type) noexcept override {
        if (type == trt::PluginCapabilityType::kBUILD)
            return static_cast<trt::IPluginV3OneBuild*>(this);
        if (type == trt::PluginCapabilityType::kRUNTIME)
            return static_cast<trt::IPluginV3OneRuntime*>(this);
        return static_cast<trt::IPluginV3OneCore*>(this);
    }

    trt::IPluginV3* clone() noexcept override {
        try {
            return new Self(fields_.settings);
        } catch (const std::exception& error) {
            report_plugin_error(Settings::kName, error.what());
            return nullptr;
        }
    }

    trt::IPluginV3* attachToContext(trt::IPluginResourceContext*) noexcept override {
        return clone();
    }

    const char* getPluginName() const noexcept override { return Settings::kName; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }
    int32_t getNbOutputs() const noexcept override { return 4 + fields_.settings.indices[0]; }

    const trt::PluginFieldCollection* getFieldsToSerialize() noexcept override {
        return &fields_.collection;
    }

    int32_t getOutputDataTypes(trt::DataType* types, int32_t outputs, const trt::DataType*,
                               int32_t inputs) const noexcept override {
        if (const int32_t status = check_counts(inputs, outputs)) return status;
        std::copy_n(kOutputTypes, outputs, types);
        return 0;
    }

    int32_t getOutputShapes(const trt::DimsExprs* in, int32_t inputs, const trt::DimsExprs*,
                            int32_t, trt::DimsExprs* out, int32_t outputs,
                            trt::IExprBuilder& builder) noexcept override {
        if (const int32_t status = check_counts(inputs, outputs)) return status;
        for (int part = 0; part < outputs; ++part) {
            out[part].nbDims = 2;
            out[part].d[0] = in[0].d[0];
            out[part].d[1] = builder.constant(part == 0 ? 1 : self().rows());
        }
        out[1].d[out[1].nbDims++] = builder.constant(parameters_.box_values);
        return 0;
    }

    bool supportsFormatCombination(int32_t at, const trt::DynamicPluginTensorDesc* tensors,
                                   int32_t inputs, int32_t) noexcept override {
        const trt::PluginTensorDesc& tensor = tensors[at].desc;
        if (tensor.format != trt::TensorFormat::kLINEAR) return false;
        return at < inputs ? self().accepts(at, tensor.type)
                           : tensor.type == kOutputTypes[at - inputs];
    }

    // Nothing is kept between calls; enqueue reads the batch from its descriptors.
    int32_t configurePlugin(const trt::DynamicPluginTensorDesc*, int32_t inputs,
                            const trt::DynamicPluginTensorDesc*,
                            int32_t outputs) noexcept override {
        return check_counts(inputs, outputs);
    }

    int32_t onShapeChange(const trt::PluginTensorDesc*, int32_t inputs,
                          const trt::PluginTensorDesc*, int32_t outputs) noexcept override {
        return check_counts(inputs, outputs);
    }

protected:
    const decltype(std::declval<Settings>().parameters()) parameters_;

private:
    const Self& self() const { return static_cast<const Self&>(*this); }

    int32_t check_counts(int32_t inputs, int32_t outputs) const noexcept {
        if (inputs == self().inputs() && outputs == getNbOutputs()) return 0;
        report_plugin_error(Settings::kName, "it has the wrong number of inputs or outputs");
        return 1;
    }

    Fields<Settings> fields_;
};

template <class Plugin>
class Creator : public trt::IPluginCreatorV3One {
public:
    using Settings = typename Plugin::Settings;

    const char* getPluginName() const noexcept override { return Settings::kName; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }

    const trt::PluginFieldCollection* getFieldNames() noexcept override {
        return &empty_.collection;
    }

    trt::IPluginV3* createPlugin(const char*, const trt::PluginFieldCollection* given,
                                 trt::TensorRTPhase) noexcept override {
        try {
            Settings settings;
            settings.for_each_field([given](const char* name, auto& values) {
                for (int i = 0; given && i < given->nbFields; ++i)
                    if (std::strcmp(given->fields[i].name, name) == 0)
                        read(given->fields[i], values);
            });
            return new Plugin(settings);
        } catch (const std::exception& error) {
            report_plugin_error(Settings::kName, error.what());
            return nullptr;
        }
    }

private:
    template <class Value>
    static void read(const trt::PluginField& field, std::vector<Value>& values) {
        if (field.length <= 0 || !field.data) return;
        if (field.type != field_type(values))
            throw std::invalid_argument(std::string{field.name} + " has the wrong type");
        // A field inside a plan need not be aligned.
        values.resize(field.length);
        std::memcpy(values.data(), field.data, values.size() * sizeof(Value));
    }

    Fields<Settings> empty_;
};

}  // namespace yolo_deploy
