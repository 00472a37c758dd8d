"""The ONNX artifact: a network, its tail, and the spec in its metadata."""

from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import existing_file
from yolo_deploy.graph import IR_VERSION
from yolo_deploy.spec import ModelSpec

SPEC_KEY = "yolo_deploy"


def serialize(model: ir.Model) -> bytes:
    model.ir_version = IR_VERSION
    return bytes(ir.to_proto(model).SerializeToString())


def stamp(model: ir.Model, spec: ModelSpec) -> None:
    """Store the spec, and clear the exporter's stack traces, which hold the user's paths."""
    common.ClearMetadataAndDocStringPass()(model)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()
    model.producer_name, model.producer_version = "yolo-deploy", None
    model.metadata_props[SPEC_KEY] = spec.to_json()


def load_artifact(path: Path) -> tuple[ir.Model, ModelSpec]:
    try:
        model = ir.load(existing_file(path), format="protobuf")
    except DecodeError as error:
        raise YoloDeployError(
            f"{path} is not an ONNX file, or is cut short. Make one with `yolo-deploy export`."
        ) from error
    if SPEC_KEY not in model.metadata_props:
        raise YoloDeployError(
            f"{path} has no yolo-deploy description of its heads and preprocessing. "
            "Make the file with `yolo-deploy export`."
        )
    return model, ModelSpec.from_json(model.metadata_props[SPEC_KEY], path)


def remove_tail(model: ir.Model, spec: ModelSpec) -> None:
    """Leave the network alone, with the raw heads as its outputs."""
    if not spec.heads:
        return
    graph = model.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    if missing := [name for name in spec.head_names if name not in values]:
        raise YoloDeployError(
            f"{spec.name} has no tensor {missing[0]}: another tool has changed the file. "
            "Use the file that `yolo-deploy export` wrote."
        )
    graph.outputs.clear()
    graph.outputs.extend(values[name] for name in spec.head_names)
    while len(graph.inputs) > 1:
        graph.inputs.pop()
    # The pass below does not see that a deleted loop's body no longer uses outer values.
    for node in graph.all_nodes():
        if node.graph is not graph:
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
    common.RemoveUnusedNodesPass()(model)
