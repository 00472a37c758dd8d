"""Replace an exported file's dynamic post-processing with a form that TensorRT can build."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import onnx_ir as ir

from yolo_deploy.backends.cuda.kernels import DecodeSettings, NmsSettings
from yolo_deploy.backends.tensorrt import plugins
from yolo_deploy.backends.tensorrt.description import LABELS_OUTPUT, EngineDescription, pack_labels
from yolo_deploy.core.spec import THRESHOLD_INPUTS, ModelSpec
from yolo_deploy.graph.artifact import remove_postprocess
from yolo_deploy.graph.builder import FLOAT, INT32, append_postprocess, builder_for
from yolo_deploy.graph.ops import NmsResult, Op, Value, constant
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.postprocess import static


def prepare_for_tensorrt(
    model: ir.Model, spec: ModelSpec, use_plugins: bool, fixed_thresholds: bool
) -> EngineDescription:
    """Rewrite the graph in place, and return the description to store in its engine."""
    remove_postprocess(model, spec)
    tune_for_gpu(model, spec)
    op, spec = builder_for(model), spec.with_fixed_rows()
    description = EngineDescription.fit_to_name_limit(spec, use_plugins and spec.has_postprocess)

    def for_each_image(row: Value) -> Value:
        """Repeat a constant of the shape [1, n] along the batch axis."""
        shape = op.Concat(op.Shape(model.graph.inputs[0], end=1), [1], axis=0)
        return op.Expand(row, shape)

    def select_boxes(op: Op, heads: Sequence[Value], spec: ModelSpec, indices: bool) -> NmsResult:
        defaults = spec.thresholds.as_inputs()
        thresholds = {
            name: for_each_image(constant(op, [[defaults[name]]]))
            if fixed_thresholds or name not in spec.threshold_inputs
            else op.builder.input(name, FLOAT, ["batch", 1])
            for name in (THRESHOLD_INPUTS if use_plugins else spec.threshold_inputs)
        }
        if use_plugins:
            return _plugin_nodes(model.graph, heads, spec, indices, thresholds)
        return static.select_boxes(op, heads, spec, indices, thresholds=thresholds)

    append_postprocess(op, model, spec, select_boxes)
    if not description.has_labels:
        labels = for_each_image(constant(op, pack_labels(spec.labels)[None], np.int32))
        labels.type = ir.TensorType(INT32)
        op.builder.add_output(labels, LABELS_OUTPUT)
    return description


def _plugin_nodes(
    graph: ir.Graph,
    heads: Sequence[Value],
    spec: ModelSpec,
    with_indices: bool,
    thresholds: Mapping[str, Value],
) -> NmsResult:
    """Append the decode and NMS plugins to the graph, and return the outputs of NMS."""
    parts = NmsResult._fields if with_indices else NmsResult._fields[:-1]

    def plugin(name: str, settings: DecodeSettings | NmsSettings, *inputs: Value) -> list[Value]:
        identity = {"plugin_version": plugins.VERSION, "plugin_namespace": ""}
        outputs = [ir.val(f"{name}_{part}") for part in parts]
        graph.append(ir.node(name, inputs, asdict(settings) | identity, outputs=outputs, name=name))
        return outputs

    confidence, iou, agnostic = (thresholds[name] for name in THRESHOLD_INPUTS)
    decode, nms = DecodeSettings.of(spec, with_indices), NmsSettings.of(spec, with_indices)
    candidates = plugin(plugins.DECODE, decode, *heads, confidence)
    return NmsResult(*plugin(plugins.NMS, nms, *candidates, iou, agnostic))
