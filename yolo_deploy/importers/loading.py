"""Every kind of model that can be exported, as one Source type."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, suggestion
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import ModelSpec, Size, parse_size
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.model import DarknetModel, is_darknet, load_darknet
from yolo_deploy.importers.naming import name_from_run, name_with_weights
from yolo_deploy.importers.onnx.loading import load_onnx
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.importers.source import Source, TorchSource

if TYPE_CHECKING:
    from torch import nn

__all__ = [
    "Source",
    "SourceOptions",
    "TorchSource",
    "load_for_frames",
    "load_source",
    "options_for",
    "own_options",
]

_CODE = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors")


def options_for(model: Any) -> tuple[str, ...]:
    """Those of SourceOptions that apply to this kind of model."""
    if not isinstance(model, str | os.PathLike) or _CODE.fullmatch(str(model)):
        return ("names", "size", "weights", "spec")
    if is_darknet(model):
        return ("names", "size", "weights")
    return (
        ("names", "size", "family") if Path(model).suffix.lower() == ".onnx" else ("names", "size")
    )


def own_options(model: str, models: Iterable[str], options: SourceOptions) -> SourceOptions:
    """Without those that are meant for the models beside it."""
    for_others = {key for other in models for key in options_for(other)} - {*options_for(model)}
    return options._replace(**dict.fromkeys(for_others))


def load_source(model: Any, options: SourceOptions | None = None) -> Source:
    """Load a cfg, a built-in name, FILE.py:FUNCTION, an nn.Module, a .pt file or an ONNX file."""
    options = options or SourceOptions()
    source = _load(model, options)
    # Every run calls its result best.pt or the like, and their exports must not share a file name.
    names = (name_from_run(file) for file in (options.weights, *source.files[:1]) if file)
    name = next(filter(None, names), None)
    if not name and options.weights:  # One cfg also serves many sets of weights.
        name = name_with_weights(source.spec.name, options.weights)
    if name and not isinstance(options.spec, ModelSpec):
        source.spec = replace(source.spec, name=name)
    return source


def _load(model: Any, options: SourceOptions) -> Source:
    if not isinstance(model, str | os.PathLike):
        options.allow("a module", options_for(model))
        require("torch", "export")
        from yolo_deploy.importers.pytorch.module import from_module

        return from_module(model, options)
    suffix = Path(model).suffix.lower()
    if is_darknet(model) or suffix == ".onnx" or _CODE.fullmatch(str(model)):
        options.allow(model, options_for(model))
    if is_darknet(model):
        loaded = load_darknet(model, options.weights, options.names, options.size)
        return darknet_source(loaded)
    if suffix == ".onnx":
        return load_onnx(Path(model), options)
    if code := _CODE.fullmatch(str(model)):
        require("torch", "export")
        from yolo_deploy.importers.pytorch.module import from_file

        return from_file(Path(code[1]), code[2], options)
    if suffix in _CHECKPOINTS:
        return _checkpoint(Path(model), options)
    hints = {
        ".weights": f" Name its cfg, and add --weights {model}.",
        ".py": f" Name the function that builds the model, as in {model}:build.",
    }
    raise YoloDeployError(
        f"{model} is not a .cfg, .onnx or .pt file, FILE.py:FUNCTION or a built-in "
        f"({', '.join(BUILT_IN)}).{hints.get(suffix) or suggestion(str(model), BUILT_IN)}"
    )


def load_for_frames(model: Any, options: SourceOptions, frame: Size | None) -> Source:
    """With its longer side as it was, and its shorter side cut to what such frames fill."""
    source = load_source(model, options)
    if frame is None:
        return source
    spec, shape = source.spec, parse_size(frame)
    if not spec.heads or 0 in shape:
        raise YoloDeployError("--frame is for detectors, and takes a size such as 1920x1080.")
    if spec.fit == "stretch":
        progress.note(f"{spec.name} stretches its images, so a smaller input will cost it some AP.")
    step = max(
        math.lcm(spec.width // head.grid_width, spec.height // head.grid_height)
        for head in spec.heads
    )
    longer = max(spec.width, spec.height)
    width, height = (math.ceil(longer * side / max(shape) / step) * step for side in shape)
    return load_source(model, options._replace(size=(width, height)))


def _checkpoint(path: Path, options: SourceOptions) -> TorchSource:
    require("torch", "export")
    from yolo_deploy.importers.checkpoint import is_trained, load_trained
    from yolo_deploy.importers.pytorch.ultralytics import load_ultralytics
    from yolo_deploy.importers.pytorch.unpickling import read_checkpoint

    if not is_trained(content := read_checkpoint(path)):
        return load_ultralytics(content, path, options)
    options.allow(path, options_for(path))
    trained = load_trained(content, path, options)
    source = darknet_source(trained.model)
    # The stored name is the architecture's, which many checkpoints share.
    source.spec, source.qat_state = replace(source.spec, name=path.stem), trained.qat_state
    return source


def darknet_source(loaded: DarknetModel) -> TorchSource:
    def make() -> "nn.Module":
        from yolo_deploy.importers.darknet.torch_network import inference_network

        return inference_network(loaded.architecture, loaded.weights)

    return TorchSource(make, loaded.spec, loaded.files)
