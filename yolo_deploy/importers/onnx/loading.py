"""Import an ONNX file that Ultralytics, YOLOv5, YOLOv7, YOLOv9 or YOLOX exported.

The file's own decode is cut off and ours takes its place, once both have given the same boxes for a
generated image.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import MAX_ANCHORS, Head, ModelSpec
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.passes.simplify import simplify
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.graph.probing import Probe, layer_probe
from yolo_deploy.graph.topology import name_of
from yolo_deploy.importers import decode_check, families
from yolo_deploy.importers.families import FAMILIES, Family
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import (
    GraphHead,
    cut_graph_at_heads,
    drop_auxiliary_branches,
    find_decoded_tensors,
    find_heads,
    find_prototypes,
    head_tensor_names,
    join_branches,
    set_constant_channels,
)
from yolo_deploy.importers.onnx.preprocessing import infer_preprocessing
from yolo_deploy.importers.onnx.tasks import Reading, three_branch_readings
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.source import Source
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.images.synthetic import probe_input

_NMS_OPERATORS = {"NonMaxSuppression", "EfficientNMS_TRT"}


class OnnxSource(Source):
    """A third-party ONNX file, cut at its raw heads and given the spec's input size."""

    title = "the original file"

    def __init__(
        self, file: ThirdPartyFile, heads: list[GraphHead], spec: ModelSpec, files: tuple[Path, ...]
    ) -> None:
        self._file, self._heads, self.spec, self.files = file, heads, spec, files
        self._model = file.at_size(spec.width, spec.height)
        set_graph_outputs(self._model, head_tensor_names(heads))
        if (spec.width, spec.height) != file.size and not self._runs_at_spec_size():
            raise YoloDeployError(
                f"{file.path} has {file.size[0]}x{file.size[1]} built into its layers. Leave out "
                f"`size=`, or make the file again at {spec.width}x{spec.height} or with dynamic "
                "shapes."
            )

    def network(self) -> ir.Model:
        return cut_graph_at_heads(self._model.clone(), self._heads)

    def heads(self, pixels: Array) -> list[Array]:
        by_image = [join_branches(self._probe(image[None]), self._heads) for image in pixels]
        return [np.concatenate(head) for head in zip(*by_image, strict=True)]

    def layers(self, pixels: Array) -> dict[str, Array]:
        return layer_probe(self._model)(pixels)

    def _at_size(self, width: int, height: int) -> Source:
        spec = families.at_size(self.spec, width, height)
        return OnnxSource(self._file, self._heads, spec, self.files)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._model, head_tensor_names(self._heads))

    def _runs_at_spec_size(self) -> bool:
        """Return whether the graph runs at the spec's size, and its heads have the spec's grids."""
        try:
            heads = self.heads(probe_input(self.spec, 1))
        except YoloDeployError:
            return False
        grids = [(head.grid_height, head.grid_width) for head in self.spec.heads]
        return [head.shape[2:] for head in heads[: len(grids)]] == grids


def load_onnx(path: PathLike, options: ParsedOptions) -> OnnxSource:
    requested = families.family_named(options.family) if options.family else None
    file = ThirdPartyFile(Path(path), options.size)
    # The file is analysed in a simplified copy, in which every shape is known.
    simplify(model := file.at_size(*file.size))
    if drop_auxiliary_branches(model):
        progress.note(f"{path} has auxiliary branches, as YOLOv9 has. Only its main one is kept.")
        requested = requested or FAMILIES["yolov9"]
    heads = find_heads(model)
    family = _identify_family(file, model, heads, requested)
    readings = _possible_readings(file, model, heads, family)
    spec = infer_preprocessing(file, model, family, readings[0][1])
    if len(spec.labels) == 1 and not family.trains_single_class_score:
        # Fix each anchor's class score at almost 1, so that objectness * class score is just the
        # objectness.
        values = spec.heads[0].values_per_box(1)
        for tensor in head_tensor_names(heads):
            classes = slice(values - 1, None, values)
            set_constant_channels([model, file.model], tensor, classes, families.CERTAIN_LOGIT)
    preprocessing = {name: getattr(spec, name) for name in ("color", "pixel_scale", "pad_value")}
    for heads, possible in readings:
        if checked := _check_decode(file, model, heads, family, replace(possible, **preprocessing)):
            spec = checked
            break
    else:
        raise _unknown_decode_error(file.path)
    operators = {node.op_type for node in model.graph}
    if operators & _NMS_OPERATORS:
        progress.note(f"The NMS in {path} gives way to ours, whose thresholds can be changed.")
    elif "TopK" in operators:
        spec = _check_nms_free_output(file, model, heads, spec)
    spec = families.at_size(spec, *(options.size or file.size))
    source = OnnxSource(file, heads, spec, (file.path, *options.files))
    progress.note(f"{path} decodes as {family.title} does: all {spec.predictions:,} boxes agree.")
    return source


def _identify_family(
    file: ThirdPartyFile, model: ir.Model, heads: Sequence[GraphHead], requested: Family | None
) -> Family:
    """Return the family whose heads have as many branches as the file's."""
    branches, has_masks = {len(head.channels) for head in heads}, bool(find_prototypes(model))
    if has_masks and branches != {3}:
        raise YoloDeployError(
            f"{file.path} predicts masks from anchors, as YOLOv5-seg does. yolo-deploy exports the "
            "segmentation models of YOLOv8 and later."
        )
    # A third branch is YOLOX's objectness, or else Ultralytics' masks, keypoints or angle.
    if branches == {3} and (requested.decoder.has_bins if requested else file.has_metadata):
        return requested or families.ULTRALYTICS
    if has_masks or (branches == {3} and heads[0].channels[:2] != [4, 1]):
        branches = {families.ULTRALYTICS.branches}
    matching = [name for name, family in FAMILIES.items() if branches == {family.branches}]
    if not matching:
        raise _unknown_decode_error(file.path)
    if requested and branches != {requested.branches}:
        raise YoloDeployError(
            f"{file.path} has no {requested.title} heads. They look like `family={matching[0]!r}`."
        )
    if not (requested or file.has_metadata):
        raise YoloDeployError(
            f"{file.path} does not say what it is, and families differ in their preprocessing. "
            f"Give `family=`: its heads look like those of {one_of(matching[:2])}."
        )
    return requested or FAMILIES[matching[0]]


def _possible_readings(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], family: Family
) -> list[Reading]:
    """Return each way in which the heads could be decoded, the likeliest first."""
    spec_of = partial(_infer_spec, file, model, family)
    if len(heads[0].channels) == family.branches:
        return [(heads, spec_of(heads))]
    if readings := [*three_branch_readings(file, heads, find_prototypes(model), spec_of)]:
        return readings
    raise _unknown_decode_error(file.path)


def _infer_spec(
    file: ThirdPartyFile, model: ir.Model, family: Family, heads: Sequence[GraphHead]
) -> ModelSpec:
    """Return the spec that the heads' shapes imply. Any anchors are placeholders of one pixel."""
    decoder, channels = family.decoder, heads[0].channels
    anchors = _count_anchors(file, model, heads) if decoder.has_anchors else 1
    bins = max(channels[0] // 4, 1) if decoder.has_bins else 1
    # A head with several branches has its classes in the last.
    other_values = decoder.values_per_box(0, bins) if len(channels) == 1 else 0
    classes = channels[-1] // anchors - other_values
    if len(file.labels) not in (0, classes):
        raise YoloDeployError(
            f"{file.path} names {len(file.labels)} classes, but its heads have {classes}. It is "
            "not a plain detector, or its metadata belongs to another model."
        )

    def spec_head(columns: int, rows: int) -> Head:
        cell = (file.size[0] / columns, file.size[1] / rows)
        sizes = ((1.0, 1.0),) * anchors if decoder.has_anchors else (cell,)
        return Head(family.kind, columns, rows, sizes, decoder.default_scale_xy, bins)

    spec_heads = tuple(spec_head(*head.grid) for head in heads)
    spec = family.make_spec(file.path.stem, file.size, classes, spec_heads)
    spec = spec.with_names(file.labels) if file.labels else spec
    if {sum(head.channels) for head in heads} != {anchors * decoder.values_per_box(classes, bins)}:
        raise _unknown_decode_error(file.path)
    return replace(spec, color="gray") if file.channels == 1 else spec


def _count_anchors(file: ThirdPartyFile, model: ir.Model, heads: Sequence[GraphHead]) -> int:
    """Return the number of anchors in a head, which only the shape of the decoded boxes shows."""
    channels = heads[0].channels[0]
    cells = sum(columns * rows for (columns, rows), _, _ in heads)
    for count in range(1, MAX_ANCHORS + 1):
        if channels % count == 0 and find_decoded_tensors(model, count * cells, channels // count):
            return count
    raise YoloDeployError(
        f"{file.path} ends at its raw heads, so its anchors are not in it. Make it again "
        "with its decode: for YOLOv7, add --grid to export.py."
    )


def _check_decode(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], family: Family, spec: ModelSpec
) -> ModelSpec | None:
    """Return the spec with its anchors measured, or None if the file decodes in another way."""
    has_anchors = family.decoder.has_anchors
    decoded = find_decoded_tensors(model, spec.predictions, decode_check.row_length(spec))
    score_tensors = _final_score_tensors(model)
    names = dict.fromkeys([*head_tensor_names(heads), *decoded, *score_tensors])
    results = Probe(model, [*names])(probe_input(spec, 1))
    raw = join_branches(results, heads)
    for tensor in decoded:
        rows = decode_check.as_rows(results[tensor], spec)
        candidate = decode_check.with_measured_anchors(rows, raw, spec) if has_anchors else spec
        if not decode_check.decode_agrees(rows, raw, candidate, family.may_leave_boxes_raw):
            continue
        # The steps after the decode may score boxes in another way than the family's predictor.
        values = np.concatenate([[], *(results[name].ravel() for name in score_tensors)])
        if not values.any() or decode_check.best_score_is_among(values, rows, spec):
            return candidate
        remedy = "Make the file again without the steps that follow its decode."
        if has_anchors and len(spec.labels) == 1:
            remedy = "If it is a YOLOv7, give `family='yolov7'`."
        raise YoloDeployError(
            f"the final scores of {file.path} are not those that its family's predictor gives. "
            f"{remedy}"
        )
    return None


def _final_score_tensors(model: ir.Model) -> list[str]:
    """Return the tensors that hold the final scores: the input of the NMS, or else the outputs."""
    for node in model.graph:
        if node.op_type in _NMS_OPERATORS:
            return [name_of(node.inputs[1])]
    return [name_of(output) for output in model.graph.outputs if output.dtype == ir.DataType.FLOAT]


def _check_nms_free_output(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], spec: ModelSpec
) -> ModelSpec:
    """Check that the file's output holds our best scores, and return the spec that selects them.

    Each row of that output has a box, a score, a class and any further values of the task.
    """
    output = name_of(model.graph.outputs[0])
    results = Probe(model, [*head_tensor_names(heads), output])(probe_input(spec, 1))
    rows = results[output][0]
    _, (scores,) = decode_every_box(join_branches(results, heads), spec)
    for best_class, ours in ((False, scores.ravel()), (True, scores.max(1))):
        best = np.sort(ours)[::-1][: len(rows)]
        if rows.shape == (len(best), 6 + decode_check.extra_columns(spec)) and np.allclose(
            np.sort(rows[:, 4])[::-1], best, 1e-4, 0
        ):
            return replace(families.for_one_to_one_head(spec, len(rows)), best_class=best_class)
    raise _unknown_decode_error(file.path)


def _unknown_decode_error(path: Path) -> YoloDeployError:
    return YoloDeployError(
        f"{path} does not decode its boxes as Ultralytics, YOLOv5, YOLOv7 or YOLOX do. Export its "
        "PyTorch module instead, with a description of its heads."
    )
