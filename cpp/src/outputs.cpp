// Lists the outputs of each task, as Task.outputs() does in Python.
#include "spec.h"

namespace yolo_deploy::detail {

std::vector<Output> task_outputs(const Spec& spec) {
    constexpr DataType kFloat = DataType::float32;
    if (spec.task == Task::classify)
        return {{kProbabilitiesOutput, kFloat, {static_cast<int>(spec.labels.size())}, false}};
    const int rows = spec.rows();
    std::vector<Output> outputs{{kCountOutput, DataType::int32, {1}, false},
                                {kBoxesOutput, kFloat, {rows, 4}, true},
                                {kScoresOutput, kFloat, {rows}, true},
                                {kClassesOutput, DataType::int32, {rows}, true}};
    const auto [coefficients, stride, keypoints, values] = spec.task_options;
    if (spec.task == Task::segment) {
        const int height = spec.prototype_height(), width = spec.prototype_width();
        outputs.push_back({kCoefficientsOutput, kFloat, {rows, coefficients}, true});
        outputs.push_back({kPrototypesOutput, kFloat, {coefficients, height, width}, false});
    } else if (spec.task == Task::pose) {
        outputs.push_back({kKeypointsOutput, kFloat, {rows, keypoints, values}, true});
    } else if (spec.task == Task::obb) {
        outputs.push_back({kRotatedOutput, kFloat, {rows, 5}, true});
    }
    return outputs;
}

}  // namespace yolo_deploy::detail
