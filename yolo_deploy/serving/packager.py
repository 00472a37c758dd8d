"""An ONNX artifact -> a folder that Triton or DeepStream runs."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from yolo_deploy.backends.registry import ENGINE_SUFFIXES
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import check_batch
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.serving.contents import Contents, require_free, write_folder
from yolo_deploy.serving.deepstream import deepstream_contents
from yolo_deploy.serving.engine_kit import EngineKit
from yolo_deploy.serving.triton import triton_contents

# The name goes into paths, URLs, configs and scripts, and needs quoting in none of them.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class PackageOptions:
    host: Literal["triton", "deepstream"]
    batch: int = 8
    plugins: bool = True
    name: str | None = None
    confidence: float | None = None
    iou: float | None = None
    agnostic: bool | None = None

    def __post_init__(self) -> None:
        check_batch(self.batch)
        if self.name is not None and self.host != "triton":
            raise YoloDeployError("--name is for --triton. Name DeepStream's folder with -o.")
        if self.name is not None and not _NAME.fullmatch(self.name):
            raise YoloDeployError(
                f"--name {self.name!r} cannot go in a URL. Use up to 100 ASCII letters, digits, "
                "dots, dashes and underscores, starting with a letter or a digit."
            )


def package(onnx: Path, output: Path | None, options: PackageOptions) -> tuple[Path, Contents]:
    if onnx.suffix.lower() in ENGINE_SUFFIXES:
        raise YoloDeployError(
            f"{onnx} is an engine, and a package builds its own where it will run. "
            "Give the .onnx file that it was built from."
        )
    require_free(folder := output or Path(f"{onnx.stem}-{options.host}"))
    model, spec = load_artifact(onnx)
    if spec.task != "detect" or spec.fit == "crop":
        raise YoloDeployError(
            f"{onnx} is not a detector of whole images, and only those are packaged. "
            "Serve a classifier with yd.Classifier, or with the engine from `build`."
        )
    thresholds = spec.thresholds.override(options.confidence, options.iou, options.agnostic)
    spec = replace(spec, thresholds=thresholds)
    # nvinfer feeds one tensor, so its thresholds are constants.
    kit = EngineKit.of(model, spec, options.batch, options.plugins, options.host == "deepstream")
    if options.host == "triton":
        contents = triton_contents(kit, onnx.read_bytes(), options.name or _plain_name(spec.name))
    else:
        contents = deepstream_contents(kit)
    write_folder(folder, contents.files)
    return folder, contents


def _plain_name(name: str) -> str:
    return "_".join(_NAME.findall(name))[:100] or "detector"
