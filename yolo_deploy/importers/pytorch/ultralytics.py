"""An Ultralytics .pt file, run by the user's own copy of that package."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import UnavailableError, YoloDeployError, failure_in_user_code
from yolo_deploy.core.spec import Head, ModelSpec, parse_size
from yolo_deploy.importers import families
from yolo_deploy.importers.decode_check import as_rows, decode_agrees
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.importers.pytorch.layouts import Conventions, RawHeads
from yolo_deploy.importers.pytorch.rebuilding import rebuild_module
from yolo_deploy.importers.pytorch.running import run_heads
from yolo_deploy.importers.pytorch.unpickling import Stub
from yolo_deploy.importers.source import TorchSource
from yolo_deploy.io.images.synthetic import probe_input
from yolo_deploy.io.text_files import read_labels

_TASKS = {"Segmentation": "segment", "Pose": "pose", "OBB": "obb", "Classification": "classify"}


def load_ultralytics(checkpoint: Any, path: Path, options: SourceOptions) -> TorchSource:
    saved = _saved_model(checkpoint, path)
    options.allow(path, ("names", "size"))
    try:
        import ultralytics.nn.tasks  # noqa: F401
    except ImportError as error:
        raise UnavailableError(
            f"{path} needs the ultralytics package ({error}), which is under the AGPL. Run "
            "`pip install ultralytics`, or give the ONNX file that it exports."
        ) from error
    model = rebuild_module(saved, _layer_class, path).float().eval().requires_grad_(False)
    families.require_color_or_gray(_channels(model), path)
    arguments = checkpoint.get("train_args")
    arguments = arguments if isinstance(arguments, dict) else {}
    trained_at = arguments.get("imgsz")
    size = parse_size(
        options.size or (trained_at if isinstance(trained_at, int) else families.USUAL_SIDE)
    )
    try:
        wrapped = _to_raw_heads(model, path, size)
    except YoloDeployError:
        raise
    except Exception as error:
        raise YoloDeployError(
            f"this version of ultralytics cannot run {path}: {failure_in_user_code(error)}. Give "
            "the ONNX file that it exports instead."
        ) from error
    spec = wrapped.spec
    names = families.class_names(getattr(model, "names", None), bool(arguments.get("data")))
    if options.names:
        spec = spec.with_names(read_labels(options.names, len(spec.labels), path))
    elif len(names) == len(spec.labels):
        spec = spec.with_names(names)
    return TorchSource(lambda: wrapped, spec, (path, *options.files))


def _saved_model(checkpoint: Any, path: Path) -> Stub:
    saved = (checkpoint.get("ema") or checkpoint.get("model")) if type(checkpoint) is dict else None
    package, _, name = saved.name.rpartition(".") if isinstance(saved, Stub) else ("", "", "")
    if package == "models.yolo":
        raise YoloDeployError(
            f"{path} needs the code of the YOLOv5 or YOLOv7 repository. Run its `python export.py "
            f"--weights {path}`, with --include onnx for v5 or --grid for v7, and give the "
            "ONNX file."
        )
    if package != "ultralytics.nn.tasks":
        raise YoloDeployError(
            f"{path} does not hold an Ultralytics model. For your own, name the function that "
            f"builds it: my_model.py:build --weights {path}."
        )
    kind = name.removesuffix("Model").removeprefix("YOLOv10")
    families.require_detection("detect" if kind == "Detection" else _TASKS.get(kind, kind), path)
    assert isinstance(saved, Stub)
    return saved


def _layer_class(name: str) -> Any:
    """Looked up among the modules already imported, so that a file cannot have one imported."""
    package, _, own = name.rpartition(".")
    if package == "ultralytics.nn.tasks" and own.endswith("DetectionModel"):
        own = "DetectionModel"
    elif not f"{package}.".startswith(("torch.nn.modules.", "ultralytics.nn.modules.")):
        return None
    return vars(sys.modules[package]).get(own) if package in sys.modules else None


class _Branches(nn.Module):
    """Stands where the Detect layer stood, and stops before its decode."""

    def __init__(self, detect: Any) -> None:
        super().__init__()
        self.cv2, self.cv3, self.f, self.i = detect.cv2, detect.cv3, detect.f, detect.i

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = zip(features, self.cv2, self.cv3, strict=True)
        return [torch.cat([boxes(x), classes(x)], 1) for x, boxes, classes in levels]


def _to_raw_heads(model: Any, path: Path, size: tuple[int, int]) -> RawHeads:
    detect = model.model[-1]
    # As in its predictor, the one-to-many branch runs, with NMS, unless the file has lost it.
    if is_nms_free := detect.cv2 is None:
        detect.cv2, detect.cv3 = detect.one2one_cv2, detect.one2one_cv3
    detect.end2end = False
    for layer in model.modules():
        if isinstance(layer, nn.Upsample):
            vars(layer).setdefault("recompute_scale_factor", None)  # Older PyTorch saved none.
    model.fuse(verbose=False)
    spec = _describe(model, path, size)
    pixels = probe_input(spec, 1)
    detect.shape = None  # It caches its grid, in the type that it was saved in.
    with torch.no_grad():
        rows = as_rows(model(torch.tensor(pixels))[0].numpy(), spec)
    model.model[-1] = _Branches(detect)
    spec = families.without_nms(spec, detect.max_det) if is_nms_free else spec
    wrapped = RawHeads(model, spec, Conventions())
    if not decode_agrees(rows, run_heads(wrapped, pixels), spec):
        raise YoloDeployError(f"{path} does not decode its boxes as YOLOv8, 11 or 26 do.")
    return wrapped


def _describe(model: Any, path: Path, size: tuple[int, int]) -> ModelSpec:
    detect = model.model[-1]
    strides = [int(stride) for stride in detect.stride]
    families.require_multiple(*size, max(strides), path)
    heads = tuple(
        Head("distances", size[0] // s, size[1] // s, ((float(s), float(s)),), bins=detect.reg_max)
        for s in strides
    )
    spec = families.ULTRALYTICS.describe(path.stem, size, detect.nc, heads)
    return replace(spec, color="gray") if _channels(model) == 1 else spec


def _channels(model: nn.Module) -> int:
    """The model's YAML has the count, which a first layer such as Focus would hide."""
    settings = getattr(model, "yaml", {})
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return int(
        settings.get("channels") or settings.get("ch") or (first.in_channels if first else 3)
    )
