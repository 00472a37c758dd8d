"""Swap the artifact's tail, whose shapes depend on the data, for one that TensorRT can build."""

from dataclasses import asdict

import onnx_ir as ir

from yolo_deploy.backends.cuda.kernels import DecodeSettings, NmsSettings
from yolo_deploy.backends.tensorrt import plugins
from yolo_deploy.backends.tensorrt.description import LABELS_OUTPUT, EngineDescription, pack_labels
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import remove_postprocess
from yolo_deploy.graph.builder import (
    FLOAT,
    INT32,
    Op,
    Value,
    constant,
    extend,
    set_detection_outputs,
)
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.postprocess.static import append_static_postprocess


def prepare_for_tensorrt(
    model: ir.Model, spec: ModelSpec, use_plugins: bool, fixed_thresholds: bool
) -> EngineDescription:
    remove_postprocess(model, spec)
    tune_for_gpu(model, spec)
    op, spec = extend(model), spec.with_fixed_rows()
    description = EngineDescription.that_fits(spec, use_plugins and bool(spec.heads))

    def for_each_image(row: Value) -> Value:
        column = op.Concat(op.Shape(model.graph.inputs[0], end=1), [1], axis=0)
        return op.Expand(row, column)

    if spec.heads:
        thresholds = [
            for_each_image(constant(op, [[value]]))
            if fixed_thresholds
            else op.builder.input(name, FLOAT, ["batch", 1])
            for name, value in spec.thresholds.as_inputs().items()
        ]
        (_append_plugins if use_plugins else append_static_postprocess)(op, model, spec, thresholds)
    if not description.spec.labels:
        labels = for_each_image(constant(op, pack_labels(spec.labels)[None], INT32))
        labels.type = ir.TensorType(INT32)
        op.builder.add_output(labels, LABELS_OUTPUT)
    return description


def _append_plugins(op: Op, model: ir.Model, spec: ModelSpec, thresholds: list[Value]) -> None:
    def plugin(name: str, settings: DecodeSettings | NmsSettings, *inputs: Value) -> list[Value]:
        identity = {"plugin_version": plugins.VERSION, "plugin_namespace": ""}
        outputs = [ir.val(f"{name}_{part}") for part in ("counts", "boxes", "scores", "classes")]
        node = ir.node(name, inputs, asdict(settings) | identity, outputs=outputs, name=name)
        model.graph.append(node)
        return outputs

    confidence, iou, agnostic = thresholds
    candidates = plugin(plugins.DECODE, DecodeSettings.of(spec), *model.graph.outputs, confidence)
    detections = plugin(plugins.NMS, NmsSettings.of(spec), *candidates, iou, agnostic)
    set_detection_outputs(model, spec, detections)
