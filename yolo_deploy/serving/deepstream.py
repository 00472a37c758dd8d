"""The files of a DeepStream package: the config of its nvinfer element, labels and a parser.

DeepStream preprocesses the frames itself, so the package also warns where that differs from ours.
"""

import re
from pathlib import Path
from typing import NamedTuple

from yolo_deploy.core.errors import YoloDeployError, list_some
from yolo_deploy.core.spec import BOX_OUTPUTS, CROPPING_FITS, ModelSpec, task_of
from yolo_deploy.serving.engine_source import PARSER_LIBRARY, EngineSource
from yolo_deploy.serving.folder import Files, PackageContents, fill_template
from yolo_deploy.tasks.base import PROTOTYPES
from yolo_deploy.tasks.obb import XYWHR_OUTPUT
from yolo_deploy.tasks.segment import COEFFICIENTS

_ENGINE_FILE = "model.engine"
_COLOR_FORMATS = {"rgb": 0, "bgr": 1, "gray": 2}
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
_CENTRED_RESIZE_MODES = ("letterbox", "rounded-letterbox")
_MAX_LABEL_BYTES = 127  # DeepStream keeps an object's label in a char[128].

_BOX_SETTINGS = """\
network-type=0
parse-bbox-func-name=NvDsInferParseYoloDeploy"""
_MASK_SETTINGS = """\
network-type=3
parse-bbox-instance-mask-func-name=NvDsInferParseYoloDeploy
output-instance-mask=1
# A pixel belongs to a mask if its probability is above this.
segmentation-threshold=0.5"""


class _Parser(NamedTuple):
    """One of the parsers in templates/, and what the rest of the package needs for it."""

    template: str
    settings: str = _BOX_SETTINGS
    oldest_deepstream: str = "7.1"
    draws_masks: bool = False
    warnings: tuple[str, ...] = ()


# The key is the outputs that a parser reads beside the boxes.
_PARSERS: dict[tuple[str, ...], _Parser] = {
    (): _Parser("parse_boxes.cpp"),
    (COEFFICIENTS, PROTOTYPES): _Parser(
        "parse_masks.cpp",
        _MASK_SETTINGS,
        draws_masks=True,
        warnings=(
            "DeepStream stretches a mask over its box, so the mask shifts if it has to move or "
            "cut that box at the frame's edge.",
        ),
    ),
    (XYWHR_OUTPUT,): _Parser(
        "parse_rotated_boxes.cpp",
        oldest_deepstream="9.0",
        warnings=(
            "DeepStream moves or cuts a rotated box at the frame's edge, where we leave it whole.",
        ),
    ),
}


def require_deepstream_support(spec: ModelSpec, onnx: Path) -> None:
    """Refuse a model whose input nvinfer cannot prepare, or whose results it cannot attach."""
    task = task_of(spec)
    if spec.fit in CROPPING_FITS:
        cause = "DeepStream cannot crop the center of a frame for it"
    elif not task.has_boxes:
        cause = "a DeepStream package is for a model with boxes"
    elif (outputs := _outputs_beside_boxes(spec)) not in _PARSERS:
        names = " or ".join(name.removeprefix("det_") for name in outputs)
        cause = f"DeepStream's object metadata has no place for its {names}"
    else:
        return
    raise YoloDeployError(
        f"{onnx} is a {task.model_noun}, and {cause}. Package it with `target='triton'`, or run it "
        f"with `yd.{task.predictor}()`."
    )


def _outputs_beside_boxes(spec: ModelSpec) -> tuple[str, ...]:
    return tuple(name for name in spec.output_names if name not in BOX_OUTPUTS)


def deepstream_contents(engine: EngineSource) -> PackageContents:
    spec = engine.spec
    parser = _PARSERS[_outputs_beside_boxes(spec)]
    labels = [_label_line(label, index) for index, label in enumerate(spec.labels)]
    config = fill_template(
        "nvinfer.txt",
        engine=_ENGINE_FILE,
        parser_library=PARSER_LIBRARY,
        parser_settings=parser.settings,
        batch=engine.batch,
        network_mode=_NETWORK_MODES[spec.precision],
        dims=f"{spec.channels};{spec.height};{spec.width}",
        color_format=_COLOR_FORMATS[spec.color],
        scale=spec.pixel_scale,
        keep_aspect_ratio=int(spec.fit != "stretch"),
        symmetric_padding=int(spec.fit in _CENTRED_RESIZE_MODES),
        classes=len(labels),
        confidence=spec.thresholds.confidence,
        nms=f"has done NMS, at an IoU of {spec.thresholds.iou}" if spec.nms else "needs no NMS",
        max_detections=spec.rows,
    )
    files: Files = {
        "nvinfer.txt": config,
        "labels.txt": "".join(f"{label}\n" for label in labels),
        "run.sh": fill_template("run.sh", display_mask=int(parser.draws_masks)),
        "parser.cpp": fill_template(parser.template),
        "parser.h": fill_template("parser.h"),
        **engine.files(_ENGINE_FILE),
    }
    warnings = [*_preprocessing_warnings(spec), *parser.warnings]
    pairs = zip(spec.labels, labels, strict=True)
    if changed := [f"{original!r} to {line!r}" for original, line in pairs if line != original]:
        warnings.append(
            f"A DeepStream label is 1 to {_MAX_LABEL_BYTES} bytes with no semicolon or control "
            f"character, so labels.txt has changed {list_some(changed)}."
        )
    next_steps = [
        f"# Where DeepStream {parser.oldest_deepstream} or later is installed, or in its "
        "development container:",
        "./build.sh",
        "./run.sh video.mp4",
    ]
    return PackageContents(files, next_steps, warnings)


def _label_line(label: str, index: int) -> str:
    """Return a label as a line that nvinfer reads whole.

    nvinfer cuts a line at a semicolon. It skips an empty line, which would shift the later labels.
    """
    line = re.sub(r"[\x00-\x1f]", " ", label).replace(";", ",")
    return line.encode()[:_MAX_LABEL_BYTES].decode(errors="ignore") or str(index)


def _preprocessing_warnings(spec: ModelSpec) -> list[str]:
    warnings = ["DeepStream resizes with its own filter, so its scores differ a little from ours."]
    if spec.fit != "stretch" and spec.pad_value:
        warnings.append(
            f"DeepStream pads with black, and this model expects grey "
            f"{spec.pad_value / spec.pixel_scale:.0f}. Frames of the shape "
            f"{spec.width}:{spec.height} are not padded. To change that shape, export with "
            "`size=`."
        )
    if spec.fit in _CENTRED_RESIZE_MODES:
        warnings.append("DeepStream moves a box that starts in the padding, where we clip it.")
    if spec.fit == "rounded-letterbox":
        warnings.append(
            "DeepStream rounds the resized sides down, and this model to the nearest pixel."
        )
    return warnings
