"""Helpers for the tests of Triton and DeepStream packages."""

from dataclasses import replace
from pathlib import Path

from yolo_deploy.graph.artifact import attach_spec, load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess

# This name would break a shell script, a config or a template that took it unquoted.
AWKWARD = " -a \"b\" 'c';\n$(touch x) `touch y` #\\n 猫 @ENGINE@ "


def with_spec(artifact, path, **changes):
    """Write a copy of an exported model with some fields of its spec changed."""
    model, spec = load_artifact(artifact)
    changed = replace(spec, **changes)
    if changed.nms != spec.nms:
        remove_postprocess(model, spec)
        append_dynamic_postprocess(model, changed)
    attach_spec(model, changed)
    Path(path).write_bytes(serialize(model))
    return Path(path)


def shapes_of(values):
    """Return the shape of each input or output of an ONNX graph, without its batch."""
    dims = {value.name: value.type.tensor_type.shape.dim for value in values}
    return {name: [dim.dim_value for dim in shape[1:]] for name, shape in dims.items()}
