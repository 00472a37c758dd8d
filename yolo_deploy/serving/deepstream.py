"""The files of a DeepStream package: the config of its nvinfer element, labels and a parser.

DeepStream preprocesses the frames itself, so the package also warns where that differs from ours.
"""

import re

from yolo_deploy.core.errors import list_some
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.serving.engine_source import PARSER_LIBRARY, EngineSource
from yolo_deploy.serving.folder import Files, PackageContents, fill_template

_ENGINE_FILE = "model.engine"
_COLOR_FORMATS = {"rgb": 0, "bgr": 1, "gray": 2}
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
_CENTRED_RESIZE_MODES = ("letterbox", "rounded-letterbox")
_MAX_LABEL_BYTES = 127  # DeepStream keeps an object's label in a char[128].

_NEXT_STEPS = [
    "# Where DeepStream 7.1 or later is installed, or in its development container:",
    "./build.sh",
    "./run.sh video.mp4",
]


def deepstream_contents(engine: EngineSource) -> PackageContents:
    spec = engine.spec
    labels = [_label_line(label, index) for index, label in enumerate(spec.labels)]
    config = fill_template(
        "nvinfer.txt",
        engine=_ENGINE_FILE,
        parser_library=PARSER_LIBRARY,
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
        "run.sh": fill_template("run.sh"),
        "parser.cpp": fill_template("parser.cpp"),
        **engine.files(_ENGINE_FILE),
    }
    warnings = _preprocessing_warnings(spec)
    pairs = zip(spec.labels, labels, strict=True)
    if changed := [f"{original!r} to {line!r}" for original, line in pairs if line != original]:
        warnings.append(
            f"A DeepStream label is 1 to {_MAX_LABEL_BYTES} bytes with no semicolon or control "
            f"character, so labels.txt has changed {list_some(changed)}."
        )
    return PackageContents(files, _NEXT_STEPS, warnings)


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
