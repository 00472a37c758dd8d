"""The `inspect` command, which prints the result of `yd.inspect()`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli.wording import to_cli_syntax
from yolo_deploy.core.errors import list_some
from yolo_deploy.core.terminal import printable

if TYPE_CHECKING:
    from yolo_deploy.backends.base import TensorInfo
    from yolo_deploy.core.spec import Head, ModelSpec, Thresholds
    from yolo_deploy.verification.inspection import Inspection


def inspect(
    artifact: Annotated[Path, Argument(help="An exported .onnx file or an engine.")],
    as_json: Annotated[bool, Option("--json", help="Print it all as JSON.")] = False,
) -> None:
    """Show an artifact's spec, inputs, outputs, parameters and FLOPs."""
    from yolo_deploy.verification import inspection

    found = inspection.inspect(artifact)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    for title, lines in _sections(found).items():
        for index, line in enumerate(lines):
            print(printable(f"{'' if index else title:11} {line}"))


def _sections(found: "Inspection") -> dict[str, list[str]]:
    """Return the lines to print, by the title of their section."""
    from yolo_deploy.core.spec import CROPPING_FITS, task_of

    spec, task = found.spec, task_of(found.spec)
    padding = (
        "" if spec.fit in ("stretch", *CROPPING_FITS) else f", padded with {spec.pad_value:.4g}"
    )
    return {
        "model": [f"{spec.name}, {spec.precision}, {task.model_noun}"],
        "image": [
            f"{spec.width}x{spec.height} {spec.color}, 0 to {255 * spec.pixel_scale:g}, "
            f"{spec.fit}{padding}"
        ],
        "classes": [
            f"{len(spec.labels)}: {list_some(spec.labels) if spec.has_names else 'no names'}"
        ],
        "heads": [_describe_head(head) for head in spec.heads],
        "boxes": _describe_boxes(spec) if task.has_boxes else [],
        **_describe_extras(spec),
        "inputs": [*map(_describe_tensor, found.inputs)],
        "outputs": [*map(_describe_tensor, found.outputs)],
        "parameters": [f"{found.parameters:,}"] if found.parameters else [],
        "FLOPs": [f"{found.flops / 1e9:.3g} billion an image"] if found.flops else [],
        "quantized": [*map(to_cli_syntax, found.int8.lines())] if found.int8 else [],
    }


def _describe_head(head: "Head") -> str:
    if head.decoder.has_queries:
        return f"{head.predictions} queries"
    text = f"{head.kind}, {head.grid_width}x{head.grid_height} cells"
    if not head.decoder.has_anchors:
        return text + (f", {head.bins} bins" if head.bins > 1 else "")
    anchors = " ".join(f"{width:g}x{height:g}" for width, height in head.anchors)
    return f"{text}, anchors {anchors}, scale_xy {head.scale_xy:g}"


def _describe_extras(spec: "ModelSpec") -> dict[str, list[str]]:
    """Return the section on a model's masks or keypoints, if it has any."""
    from yolo_deploy.core.spec import task_of

    task = task_of(spec)
    if prototypes := task.prototypes(spec):
        count, height, width = prototypes.shape
        return {"masks": [f"{count} prototypes of {width}x{height}"]}
    if count := spec.task_options.get("keypoints", 0):
        has_scores = spec.task_options["values"] == 3
        return {
            "keypoints": [f"{count}, {'each with a score' if has_scores else 'with no scores'}"]
        }
    return {}


def _describe_boxes(spec: "ModelSpec") -> list[str]:
    def describe(thresholds: "Thresholds") -> str:
        nms = f"IoU {thresholds.iou:g}{' across classes' if thresholds.agnostic else ''}"
        return f"confidence {thresholds.confidence:g}, {'no NMS' if thresholds.iou == 1 else nms}"

    distance = f" - (d²/c²)^{spec.distance_exponent:g}" if spec.distance_exponent else ""
    measure = "ProbIoU" if spec.is_rotated else f"IoU{distance}"
    overlap = f", overlap by {measure}" if spec.nms else ""
    limit = f"at most {spec.max_boxes:,}"
    limit += "" if spec.max_detections else f" on a CPU and {spec.rows:,} on a GPU"
    return [
        f"{'best class' if spec.best_class else 'multi-label'}, {limit}{overlap}",
        f"by default: {describe(spec.thresholds)}",
        f"for AP: {describe(spec.scoring_thresholds)}",
    ]


def _describe_tensor(tensor: "TensorInfo") -> str:
    shape = ", ".join(map(str, tensor.shape))
    return f"{tensor.name} {tensor.dtype} [{shape}]{' (optional)' if tensor.optional else ''}"
