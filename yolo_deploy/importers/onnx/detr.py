"""Import a real-time DETR: RT-DETR, D-FINE or DEIM, or Ultralytics' RT-DETR.

Its graph is cut before the post-processor, at its queries' boxes and logits. Nothing marks those
tensors, so they are the pair from which our decode gives the file's own outputs.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, index_labels
from yolo_deploy.graph.passes.batching import stack_images
from yolo_deploy.graph.passes.opset import at_our_opset
from yolo_deploy.graph.passes.simplify import simplify
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.graph.probing import Probe
from yolo_deploy.graph.topology import add_constant, dims_of, name_of
from yolo_deploy.importers import families
from yolo_deploy.importers.families import FAMILIES, Family
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import GraphHead
from yolo_deploy.importers.onnx.preprocessing import infer_preprocessing
from yolo_deploy.importers.onnx.source import OnnxSource
from yolo_deploy.io.images.synthetic import probe_input


class DetrSource(OnnxSource):
    """A DETR, whose head is made of two tensors: [batch, query, 4] and [batch, query, class]."""

    def network(self) -> ir.Model:
        simplify(model := self._model.clone(), fold_all=True)
        stack_images(model := at_our_opset(model))
        graph = model.graph
        rows, planes, head = (
            ir.val(f"queries/{name}", ir.DataType.FLOAT) for name in ("rows", "planes", "head")
        )
        columns = 4 + len(self.spec.labels)
        shape = np.array([-1, columns, 1, self.spec.predictions])
        graph.append(ir.node("Concat", [*graph.outputs], {"axis": 2}, outputs=[rows]))
        graph.append(ir.node("Transpose", [rows], {"perm": [0, 2, 1]}, outputs=[planes]))
        shape_input = add_constant(graph, "queries/shape", shape)
        graph.append(ir.node("Reshape", [planes, shape_input], outputs=[head]))
        graph.outputs.clear()
        graph.outputs.append(head)
        return model

    def _join(self, results: dict[str, Array]) -> list[Array]:
        return [_as_head(*(results[name] for name in self._heads[0].tensors))]

    def _runs_at_spec_size(self) -> bool:
        """A static graph may run with its sides swapped, but its anchors would be wrong."""
        return self._file.has_dynamic_size and super()._runs_at_spec_size()


class _Output(NamedTuple):
    """A file's detections for one image, with their corners as fractions of the input."""

    corners: Array
    scores: Array
    classes: Array
    best_class: bool = False


def is_detr(file: ThirdPartyFile) -> bool:
    """Return whether the file takes its images' sizes, or ends with deformable attention."""
    after_convolutions = takewhile(lambda node: node.op_type != "Conv", reversed(file.model.graph))
    return file.takes_sizes or any(node.op_type == "GridSample" for node in after_convolutions)


def load_detr(file: ThirdPartyFile, requested: Family | None) -> OnnxSource:
    family = _identify_family(file, requested)
    if file.batch > 1:
        raise YoloDeployError(
            f"{file.path} has a batch of {file.batch} built into its attention. Make it again with "
            "a batch of 1 or a dynamic one."
        )
    simplify(model := file.at_size(*file.size), fold_all=True)
    # The numbers of classes and queries do not affect the pixels, and are not known yet.
    spec = families.detr_spec(family, file.path.stem, file.size, classes=1, queries=1)
    spec = infer_preprocessing(file, model, family, file.with_color(spec))
    if not (found := next(_matching_tensors(model, spec), None)):
        raise YoloDeployError(
            f"{file.path} does not decode its boxes as RT-DETR, D-FINE and DEIM do. Make it again "
            "with its repository's own export script, post-processor included."
        )
    head, spec = found
    progress.note(f"{file.path} decodes as {family.title} does: all {spec.rows:,} boxes agree.")
    return DetrSource(file, [head], file.with_labels(spec))


def _identify_family(file: ThirdPartyFile, requested: Family | None) -> Family:
    if requested and requested.decoder.has_queries:
        return requested
    is_ultralytics = requested is families.ULTRALYTICS if requested else file.has_metadata
    if is_ultralytics and not file.takes_sizes:
        return families.ULTRALYTICS_RTDETR
    names = one_of([name for name, family in FAMILIES.items() if family.decoder.has_queries])
    raise YoloDeployError(
        f"{file.path} is a DETR, and families differ in their preprocessing and thresholds. "
        f"Give `family=`: {names}."
    )


def _matching_tensors(model: ir.Model, spec: ModelSpec) -> Iterator[tuple[GraphHead, ModelSpec]]:
    """Yield each head, with its spec, whose decode gives the file's output for a test image."""
    nodes = [node for node in reversed(model.graph) if _is_matrix(node.outputs[0])]
    # Every decoder layer has such tensors. The last layer's are wanted, so they are tried first.
    logits = [name_of(node.inputs[0]) for node in nodes if node.op_type == "Sigmoid"]
    boxes = [name_of(node.outputs[0]) for node in nodes if dims_of(node.outputs[0])[1] == 4]
    outputs = [name_of(output) for output in model.graph.outputs]
    results = Probe(model, [*dict.fromkeys(outputs + logits + boxes)])(probe_input(spec, 1))
    for output in _read_output([results[name][0] for name in outputs], spec):
        for logit in (name for name in logits if _has_best_score(results[name], output)):
            _, queries, classes = results[logit].shape
            head = replace(spec.heads[0], grid_width=queries)
            candidate = replace(
                spec,
                labels=index_labels(classes),
                heads=(head,),
                best_class=output.best_class,
                max_detections=len(output.scores),
            )
            for box in (name for name in boxes if results[name].shape[1] == queries):
                if _decode_agrees(_as_head(results[box], results[logit]), candidate, output):
                    yield GraphHead((queries, 1), [box, logit], [4, classes]), candidate


def _is_matrix(value: ir.Value) -> bool:
    """Return whether it is a float tensor of shape [1, rows, columns]."""
    shape = value.shape
    is_float = value.dtype == ir.DataType.FLOAT
    return bool(is_float and shape and len(shape) == 3 and shape.is_static() and shape[0] == 1)


def _as_head(boxes: Array, logits: Array) -> Array:
    return np.concatenate([boxes, logits], 2).transpose(0, 2, 1)[:, :, None]


def _read_output(outputs: list[Array], spec: ModelSpec) -> Iterator[_Output]:
    """Yield each meaning that the file's outputs could have. Six columns can have two."""
    match outputs:
        case [classes, boxes, scores] if boxes.shape == (*scores.shape, 4) == (*classes.shape, 4):
            yield _Output(boxes / ([spec.width, spec.height] * 2), scores, classes)
        case [rows] if rows.ndim == 2 and rows.shape[1] > 4:
            corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
            if rows.shape[1] == 6:
                yield _Output(corners, rows[:, 4], rows[:, 5])
            yield _Output(corners, rows[:, 4:].max(1), rows[:, 4:].argmax(1), best_class=True)


def _has_best_score(logits: Array, output: _Output) -> bool:
    best = np.exp(-np.logaddexp(0, -logits.max()))
    return bool(np.isclose(best, output.scores.max(), 1e-3, 1e-6))


def _decode_agrees(head: Array, spec: ModelSpec, output: _Output) -> bool:
    """Return whether the output has our best scores, each with a query's box and class."""
    (corners,), (scores,) = decode_every_box([head], spec)
    best = np.sort(scores.max(1) if spec.best_class else scores.ravel())[::-1][: spec.rows]
    classes = output.classes.astype(int)
    if len(best) < spec.rows or not np.isin(output.classes, range(len(spec.labels))).all():
        return False
    fractions = corners / ([spec.width, spec.height] * 2)
    same_box = np.isclose(fractions, output.corners[:, None], 0, 1e-4).all(2)
    same_score = np.isclose(scores.T[classes], output.scores[:, None], 1e-4, 1e-6)
    same_ranking = np.allclose(best, np.sort(output.scores)[::-1], 1e-4, 1e-6)
    return bool(same_ranking and (same_box & same_score).any(1).all())
