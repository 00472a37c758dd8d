"""Load and save an exported ONNX file: a network, its post-processing and its spec."""

from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph import IR_VERSION
from yolo_deploy.graph.external_edits import irreversible_change, unshare_quantization_constants
from yolo_deploy.graph.metadata import (
    CPU_FORM_KEY,
    PRODUCER,
    SPEC_KEY,
    not_onnx_error,
    require_onnx_file,
    spec_from_metadata,
)
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.passes.fp16 import to_fp32


def serialize(model: ir.Model) -> bytes:
    model.ir_version = IR_VERSION
    return bytes(ir.to_proto(model).SerializeToString())


def strip_doc_strings(model: ir.Model) -> None:
    """Clear the exporter's stack traces, which hold the user's paths."""
    common.ClearMetadataAndDocStringPass()(model)
    model.doc_string = None
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()


def attach_spec(model: ir.Model, spec: ModelSpec) -> None:
    """Store the spec in the model's metadata, and mark the model as ours."""
    strip_doc_strings(model)
    model.producer_name, model.producer_version = PRODUCER, None
    model.metadata_props[SPEC_KEY] = spec.to_json()


def read_onnx(path: Path) -> ir.Model:
    """Load any ONNX file, whether or not it is one of ours."""
    require_onnx_file(path)
    try:
        model = ir.load(path, format="protobuf")
        # ONNX Runtime's converter to FP16 puts its Cast nodes after the nodes that read them.
        model.graph.sort()
    except (DecodeError, ValueError):
        model = None
    if model is None or not model.graph.outputs:
        raise not_onnx_error(path)
    return model


def load_artifact(path: Path) -> tuple[ir.Model, ModelSpec]:
    """Return an exported file's graph and spec.

    The stored CPU graph is dropped, because any change to the graph would make it stale.
    """
    model = read_onnx(path)
    model.metadata_props.pop(CPU_FORM_KEY, None)
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)

    def shape_of(name: str) -> list[int]:
        dims = values[name].shape if name in values else None
        return [dim if isinstance(dim, int) else 0 for dim in dims or ()]

    spec = spec_from_metadata(model.metadata_props, model.producer_name, shape_of, path)
    weights = model.graph.initializers.values()
    if any(isinstance(value.const_value, ir.ExternalTensor) for value in weights):
        raise YoloDeployError(
            f"{path} keeps its weights in another file. Give the file that `yd.export()` wrote."
        )
    if change := irreversible_change(model, spec):
        raise YoloDeployError(
            f"another tool has {change} in {path}. Use the file that `yd.export()` wrote."
        )
    unshare_quantization_constants(model)
    if not {value.name for value in model.graph.inputs} >= {*spec.threshold_inputs}:
        # onnxslim and onnxsim turn optional inputs into constants, so they are added again.
        from yolo_deploy.graph.postprocess.dynamic import (
            append_dynamic_postprocess,  # This import is slow.
        )

        remove_postprocess(model, spec)
        append_dynamic_postprocess(model, spec)
    return model, spec


def load_fp32_network(path: Path) -> tuple[ir.Model, ModelSpec]:
    """Return an exported file's network alone, with FP32 arithmetic on its stored weights."""
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    to_fp32(model)
    return model, spec


def remove_postprocess(model: ir.Model, spec: ModelSpec) -> None:
    """Cut off the post-processing, so that the raw heads become the outputs."""
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    if missing := [name for name in spec.network_outputs if name not in values]:
        raise YoloDeployError(
            f"{spec.name} has no tensor {missing[0]}: another tool has changed the file. "
            "Use the file that `yd.export()` wrote."
        )
    set_graph_outputs(model, spec.network_outputs)
