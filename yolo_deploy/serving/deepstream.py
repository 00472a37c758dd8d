"""DeepStream's nvinfer config, labels and output parser, and where it cannot follow the spec."""

import re

from yolo_deploy.core.errors import some_of
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.serving.contents import Contents, Files, template
from yolo_deploy.serving.engine_kit import PARSER_LIBRARY, EngineKit

_ENGINE = "model.engine"
_COLOR_FORMATS = {"rgb": 0, "bgr": 1, "gray": 2}
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
_CENTRED = ("letterbox", "rounded-letterbox")
_LABEL_BYTES = 127  # An object's label is a char[128].

_STEPS = [
    "# Where DeepStream 7.1 or later is installed, or in its development container:",
    "./build.sh",
    "./run.sh video.mp4",
]


def deepstream_contents(kit: EngineKit) -> Contents:
    spec = kit.spec
    labels = [_label_line(label, index) for index, label in enumerate(spec.labels)]
    config = template(
        "nvinfer.txt",
        engine=_ENGINE,
        parser_library=PARSER_LIBRARY,
        batch=kit.batch,
        network_mode=_NETWORK_MODES[spec.precision],
        dims=f"{spec.channels};{spec.height};{spec.width}",
        color_format=_COLOR_FORMATS[spec.color],
        scale=spec.pixel_scale,
        keep_shape=int(spec.fit != "stretch"),
        centre=int(spec.fit in _CENTRED),
        classes=len(labels),
        confidence=spec.thresholds.confidence,
        iou=spec.thresholds.iou,
        max_detections=spec.rows,
    )
    files: Files = {
        "nvinfer.txt": config,
        "labels.txt": "".join(f"{label}\n" for label in labels),
        "run.sh": template("run.sh"),
        "parser.cpp": template("parser.cpp"),
        **kit.files(_ENGINE),
    }
    warnings = _differences(spec)
    pairs = zip(spec.labels, labels, strict=True)
    if changed := [f"{own!r} to {line!r}" for own, line in pairs if line != own]:
        warnings.append(
            f"A DeepStream label is 1 to {_LABEL_BYTES} bytes with no semicolon or control "
            f"character, so labels.txt has changed {some_of(changed)}."
        )
    return Contents(files, _STEPS, warnings)


def _label_line(label: str, index: int) -> str:
    """nvinfer cuts a line at a semicolon, and skips an empty one, which shifts the later labels."""
    line = re.sub(r"[\x00-\x1f]", " ", label).replace(";", ",")
    return line.encode()[:_LABEL_BYTES].decode(errors="ignore") or str(index)


def _differences(spec: ModelSpec) -> list[str]:
    found = ["DeepStream resizes with its own filter, so scores differ a little from `detect`'s."]
    if spec.fit != "stretch" and spec.pad_value:
        found.append(
            f"DeepStream pads with black, and this model expects grey "
            f"{spec.pad_value / spec.pixel_scale:.0f}. Frames of the shape "
            f"{spec.width}:{spec.height} are not padded; `export --size` changes that shape."
        )
    if spec.fit in _CENTRED:
        found.append("DeepStream moves a box that starts in the padding, where `detect` clips it.")
    if spec.fit == "rounded-letterbox":
        found.append(
            "DeepStream rounds the fitted sides down, and this model to the nearest pixel."
        )
    return found
