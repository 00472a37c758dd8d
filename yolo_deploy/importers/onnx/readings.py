"""List the specs that the shapes of a YOLO's heads allow.

A graph does not say which branch is which, and generations decode keypoints and angles in different
ways. So each possible reading is offered, and the caller keeps the one that decodes as the file
does.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations

import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_ANCHORS, Head, ModelSpec
from yolo_deploy.importers import families
from yolo_deploy.importers.families import Family
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import (
    GraphHead,
    find_decoded_tensors,
    find_prototypes,
)
from yolo_deploy.importers.onnx.output_check import unknown_decode_error

Reading = tuple[list[GraphHead], ModelSpec]
"""The tensors of each network output, in the spec's order, and that spec."""


def possible_readings(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], family: Family
) -> list[Reading]:
    """Return each way in which the heads could be decoded, the likeliest first."""
    if len(heads[0].channels) == family.branches:
        return [(heads, _infer_spec(file, model, family, heads))]
    if file.labels and len(file.labels) not in heads[0].channels:
        raise YoloDeployError(
            f"{file.path} names {len(file.labels)} classes, but no branch of its heads has as "
            "many. Its metadata belongs to another model."
        )
    return [*_three_branch_readings(file, model, heads, family)]


def _three_branch_readings(
    file: ThirdPartyFile, model: ir.Model, heads: Sequence[GraphHead], family: Family
) -> Iterator[Reading]:
    """Yield the readings of heads that also predict masks, an angle or keypoints."""

    def branches(*positions: int) -> list[GraphHead]:
        return [head.with_branches(positions) for head in heads]

    channels, prototypes = heads[0].channels, find_prototypes(model)
    for box, classes, extra in permutations(range(3)):
        if channels[box] % 4 or len(file.labels) not in (0, channels[classes]):
            continue
        spec = _infer_spec(file, model, family, boxes := branches(box, classes))
        if prototypes:
            if prototypes.channels == [channels[extra]]:
                stride = spec.width // prototypes.grid[0]
                spec = families.with_masks(spec, channels[extra], stride)
                yield [*boxes, *branches(extra), prototypes], spec
        elif channels[extra] == 1:
            for rotated in families.with_rotated_boxes(spec):
                yield branches(box, extra, classes), rotated
        else:
            for values in (v for v in (3, 2) if channels[extra] % v == 0):
                for pose in families.with_keypoints(spec, channels[extra] // values, values):
                    yield [*boxes, *branches(extra)], pose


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

    def spec_head(columns: int, rows: int) -> Head:
        cell = (file.size[0] / columns, file.size[1] / rows)
        sizes = ((1.0, 1.0),) * anchors if decoder.has_anchors else (cell,)
        return Head(family.kind, columns, rows, sizes, decoder.default_scale_xy, bins)

    spec_heads = tuple(spec_head(*head.grid) for head in heads)
    spec = family.make_spec(file.path.stem, file.size, classes, spec_heads)
    if {sum(head.channels) for head in heads} != {anchors * decoder.values_per_box(classes, bins)}:
        raise unknown_decode_error(file.path)
    return file.with_labels(file.with_color(spec))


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
