"""Choose the importer for a model, and load the model as a Source.

The steps that every kind of model shares are done here: checking and parsing the options, applying
the class names, naming the model and matching its input to a camera's frames.
"""

import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, suggestion
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import ModelSpec, Size, parse_size, task_of
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.model import darknet_source, is_darknet, load_darknet
from yolo_deploy.importers.families import largest_stride
from yolo_deploy.importers.naming import name_from_run, name_with_weights
from yolo_deploy.importers.onnx.loading import load_onnx
from yolo_deploy.importers.options import ParsedOptions, SourceOptions
from yolo_deploy.importers.source import Source, TorchSource

__all__ = [
    "Source",
    "SourceOptions",
    "TorchSource",
    "darknet_source",
    "load_for_frames",
    "load_source",
    "options_for",
    "options_for_one_model",
]

_FILE_AND_FUNCTION = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)
_COMMON_OPTIONS = ("names", "size")


@dataclass(frozen=True)
class Importer:
    """How one kind of model is recognised and loaded."""

    recognises: Callable[[Any], bool]
    load: Callable[[Any, ParsedOptions], Source]
    """Loads the model at `options.size`. It may count `options.names`, but does not apply them."""
    extra_options: tuple[str, ...] = ()
    """The options that it takes besides `names` and `size`."""
    loads_before_checking_options: bool = False
    """Whether to load the file before refusing options that do not apply.

    The error from loading can be more useful: a user who gives a state dict with `spec=` needs to
    be told that the model's code is missing.
    """

    @property
    def options(self) -> tuple[str, ...]:
        return (*_COMMON_OPTIONS, *self.extra_options)


def _is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _has_suffix(*suffixes: str) -> Callable[[Any], bool]:
    return lambda model: Path(model).suffix.lower() in suffixes


def _load_darknet(model: Any, options: ParsedOptions) -> Source:
    return darknet_source(load_darknet(model, options.weights, options.names, options.size))


def _load_module(model: Any, options: ParsedOptions) -> Source:
    require("torch", "export")
    from yolo_deploy.importers.pytorch.module import from_module

    return from_module(model, options)


def _load_python_file(model: Any, options: ParsedOptions) -> Source:
    require("torch", "export")
    from yolo_deploy.importers.pytorch.module import from_file

    file, _, function = str(model).rpartition(":")
    return from_file(Path(file), function, options)


def _load_checkpoint(model: Any, options: ParsedOptions) -> Source:
    """Load a checkpoint that `train` or Ultralytics wrote. Only its content tells which."""
    require("torch", "export")
    from yolo_deploy.importers.checkpoint import checkpoint_source, is_trained
    from yolo_deploy.importers.pytorch.ultralytics import load_ultralytics
    from yolo_deploy.importers.pytorch.unpickling import read_checkpoint

    content = read_checkpoint(path := Path(model))
    load = checkpoint_source if is_trained(content) else load_ultralytics
    return load(content, path, options)


# The first importer that recognises a model loads it, so those after the first see only paths.
IMPORTERS = (
    Importer(lambda model: not _is_path(model), _load_module, ("weights", "spec")),
    Importer(
        lambda model: bool(_FILE_AND_FUNCTION.fullmatch(str(model))),
        _load_python_file,
        ("weights", "spec"),
    ),
    Importer(is_darknet, _load_darknet, ("weights",)),
    Importer(_has_suffix(".onnx"), load_onnx, ("family",)),
    Importer(
        _has_suffix(".pt", ".pth", ".ckpt", ".safetensors"),
        _load_checkpoint,
        loads_before_checking_options=True,
    ),
)


def _importer_for(model: Any) -> Importer | None:
    return next((importer for importer in IMPORTERS if importer.recognises(model)), None)


def options_for(model: Any) -> tuple[str, ...]:
    """Return the names of the SourceOptions that apply to this kind of model."""
    importer = _importer_for(model)
    return importer.options if importer else _COMMON_OPTIONS


def options_for_one_model(
    model: str, models: Iterable[str], options: SourceOptions
) -> SourceOptions:
    """Return the options for one of several models, without those that only the others accept."""
    for_others = {key for other in models for key in options_for(other)} - {*options_for(model)}
    return options._replace(**dict.fromkeys(for_others))


def load_source(model: Any, options: SourceOptions | None = None) -> Source:
    """Load a cfg, a built-in name, FILE.py:FUNCTION, an nn.Module, a .pt file or an ONNX file."""
    if not (importer := _importer_for(model)):
        raise _unknown_model_error(model)
    options, title = options or SourceOptions(), model if _is_path(model) else "a module"
    if not importer.loads_before_checking_options:
        options.allow(title, importer.options)
    parsed = options.parse()
    source = importer.load(model, parsed)
    if importer.loads_before_checking_options:
        options.allow(title, importer.options)
    if parsed.names:
        source.spec = parsed.names.apply(source.spec, title)
    source.spec = replace(source.spec, name=_model_name(source, options))
    return source


def load_for_frames(model: Any, options: SourceOptions, frame: Size | None) -> Source:
    """Load a model, and give its input the aspect ratio of a camera's frames if one is given.

    The input's longer side stays as it is. Its shorter side shrinks to fit the resized frame, so
    that less of the input is padding.
    """
    source = load_source(model, options)
    if frame is None:
        return source
    spec, frame_size = source.spec, parse_size(frame)
    if not task_of(spec).has_boxes or 0 in frame_size:
        raise YoloDeployError("`frame=` is for detectors, and takes a size such as 1920x1080.")
    if spec.fit == "stretch":
        progress.note(f"{spec.name} stretches its images, so a smaller input will cost it some AP.")
    stride = largest_stride(spec)
    longer = max(spec.width, spec.height)
    width, height = (
        math.ceil(longer * side / max(frame_size) / stride) * stride for side in frame_size
    )
    return source.resized(width, height)


def _model_name(source: Source, options: SourceOptions) -> str:
    """Return a name that keeps the exports of different weights from sharing a file name.

    Every training run calls its result best.pt or the like, and one cfg serves many weights.
    """
    if isinstance(options.spec, ModelSpec):
        return source.spec.name
    for file in (options.weights, *source.files[:1]):
        if file and (name := name_from_run(file)):
            return name
    if options.weights:
        return name_with_weights(source.spec.name, options.weights)
    return source.spec.name


def _unknown_model_error(model: Any) -> YoloDeployError:
    hints = {
        ".weights": f" Name its cfg, and add `weights={str(model)!r}`.",
        ".py": f" Name the function that builds the model, as in {model}:build.",
    }
    hint = hints.get(Path(model).suffix.lower()) or suggestion(str(model), BUILT_IN)
    return YoloDeployError(
        f"{model} is not a .cfg, .onnx or .pt file, FILE.py:FUNCTION or a built-in "
        f"({', '.join(BUILT_IN)}).{hint}"
    )
