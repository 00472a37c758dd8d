"""Run the post-processing by itself on the CPU, for heads that were computed elsewhere."""

from collections.abc import Iterable

import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, Thresholds, task_of
from yolo_deploy.graph.builder import builder_for, identity_model
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.graph.sessions import open_session, threshold_feeds


def postprocess_model(spec: ModelSpec) -> ir.Model:
    """Return the post-processing as a model of its own, whose inputs are the FP32 heads."""
    append_dynamic_postprocess(model := identity_model(spec), spec)
    return model


class CpuPostprocessor:
    """Turns a network's FP32 outputs into the model's outputs, by name and in new memory."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._inputs, self._outputs = spec, spec.network_outputs, spec.output_names
        self._session = spec.has_postprocess and open_session(postprocess_model(spec), threads=1)

    def __call__(self, heads: Iterable[Array], thresholds: Thresholds) -> dict[str, Array]:
        feeds = dict(zip(self._inputs, heads, strict=True))
        if not self._session:
            return {name: values.copy() for name, values in feeds.items()}
        results = self._session.run(None, feeds | threshold_feeds(thresholds, self._spec))
        return dict(zip(self._outputs, results, strict=True))


def append_decode(model: ir.Model, spec: ModelSpec) -> None:
    """Make every predicted box and every class score the outputs, with no threshold and no NMS."""
    decoded = task_of(spec).predictions(builder_for(model), list(model.graph.outputs), spec)
    model.graph.outputs.clear()
    model.graph.outputs.extend(decoded)


def decode_every_prediction(heads: Iterable[Array], spec: ModelSpec) -> list[Array]:
    """Return all that `Task.predictions` describes, given the network's outputs."""
    append_decode(model := identity_model(spec), spec)
    feeds = dict(zip(spec.network_outputs, heads, strict=True))
    return [*open_session(model, threads=1).run(None, feeds)]


def decode_every_box(heads: Iterable[Array], spec: ModelSpec) -> tuple[Array, Array]:
    """Return the corners as [batch, box, 4] and the scores as [batch, box, class], before NMS."""
    boxes, scores, *_ = decode_every_prediction(heads, spec)
    return boxes, scores
