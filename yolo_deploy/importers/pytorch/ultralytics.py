"""Import an Ultralytics .pt file. Its layers come from the user's own copy of that package."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import UnavailableError, YoloDeployError, failure_in_user_code
from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.importers import families
from yolo_deploy.importers.decode_check import as_rows, decode_agrees
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.pytorch.adapter import ModuleAdapter, ModuleFormat
from yolo_deploy.importers.pytorch.unpickling import Stub, rebuild_module
from yolo_deploy.importers.source import Source, TorchSource
from yolo_deploy.io.images.synthetic import probe_input

_TASK_OF_CLASS = {
    "Detection": "detect",
    "Segmentation": "segment",
    "Pose": "pose",
    "OBB": "obb",
    "Classification": "classify",
}


class UltralyticsSource(TorchSource):
    """An Ultralytics model whose Detect layer has been replaced by its raw branches."""

    def __init__(self, model: nn.Module, spec: ModelSpec, files: tuple[Path, ...]) -> None:
        self._model, adapter = model, ModuleAdapter(model, spec, ModuleFormat())
        super().__init__(lambda: adapter, spec, files)

    def _at_size(self, width: int, height: int) -> Source:
        spec = families.at_size(self.spec, width, height)
        return UltralyticsSource(self._model, spec, self.files)


def load_ultralytics(checkpoint: Any, path: Path, options: ParsedOptions) -> Source:
    saved = _saved_model(checkpoint, path)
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
    imgsz = arguments.get("imgsz")
    size = options.size or ((imgsz, imgsz) if isinstance(imgsz, int) else families.DEFAULT_SIZE)
    try:
        source = _cut_at_heads(model, path, size, (path, *options.files))
    except YoloDeployError:
        raise
    except Exception as error:
        raise YoloDeployError(
            f"this version of ultralytics cannot run {path}: {failure_in_user_code(error)}. Give "
            "the ONNX file that it exports instead."
        ) from error
    names = families.class_names(getattr(model, "names", None), bool(arguments.get("data")))
    if len(names) == len(source.spec.labels) and not options.names:
        source.spec = source.spec.with_names(names)
    return source


def _saved_model(checkpoint: Any, path: Path) -> Stub:
    """Return the stub of the checkpoint's model, which must be an Ultralytics detector."""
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
            f"builds it: my_model.py:build `weights={str(path)!r}`."
        )
    name = name.removesuffix("Model").removeprefix("YOLOv10")
    families.require_known_task(_TASK_OF_CLASS.get(name, name), path)
    assert isinstance(saved, Stub)
    return saved


def _layer_class(name: str) -> Any:
    """Return the layer class of this name, or None if it is not allowed.

    Only modules that are already imported are searched, so a file cannot cause an import.
    """
    package, _, class_name = name.rpartition(".")
    if package == "ultralytics.nn.tasks" and class_name.endswith("DetectionModel"):
        class_name = "DetectionModel"
    elif not f"{package}.".startswith(("torch.nn.modules.", "ultralytics.nn.modules.")):
        return None
    return vars(sys.modules[package]).get(class_name) if package in sys.modules else None


class _RawDetect(nn.Module):
    """Replaces the Detect layer, and stops before its decode.

    The attributes keep Ultralytics' names: `cv2` predicts boxes and `cv3` classes, while `f` and
    `i` tell the model where the layer's inputs come from and which layer it is.
    """

    def __init__(self, detect: Any) -> None:
        super().__init__()
        self.cv2, self.cv3, self.f, self.i = detect.cv2, detect.cv3, detect.f, detect.i

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = zip(features, self.cv2, self.cv3, strict=True)
        return [torch.cat([boxes(x), classes(x)], 1) for x, boxes, classes in levels]


def _cut_at_heads(model: Any, path: Path, size: tuple[int, int], files: tuple[Path, ...]) -> Source:
    """Remove the model's decode, and check that ours gives the same boxes."""
    detect = model.model[-1]
    # As in Ultralytics' predictor, use the one-to-many branch with NMS, unless that branch has been
    # removed from the checkpoint.
    if is_nms_free := detect.cv2 is None:
        detect.cv2, detect.cv3 = detect.one2one_cv2, detect.one2one_cv3
    detect.end2end = False
    for layer in model.modules():
        if isinstance(layer, nn.Upsample):
            vars(layer).setdefault("recompute_scale_factor", None)  # Older PyTorch saved none.
    model.fuse(verbose=False)
    spec = _infer_spec(model, path, size)
    pixels = probe_input(spec, 1)
    detect.shape = None  # This drops its cached grid, which still has the checkpoint's dtype.
    with torch.no_grad():
        rows = as_rows(model(torch.tensor(pixels))[0].numpy(), spec)
    model.model[-1] = _RawDetect(detect)
    spec = families.for_one_to_one_head(spec, detect.max_det) if is_nms_free else spec
    source = UltralyticsSource(model, spec, files)
    if not decode_agrees(rows, source.heads(pixels), spec):
        raise YoloDeployError(f"{path} does not decode its boxes as YOLOv8, 11 or 26 do.")
    return source


def _infer_spec(model: Any, path: Path, size: tuple[int, int]) -> ModelSpec:
    detect = model.model[-1]
    strides = [int(stride) for stride in detect.stride]
    families.require_multiple(*size, max(strides), path)
    heads = tuple(
        Head("distances", size[0] // s, size[1] // s, ((float(s), float(s)),), bins=detect.reg_max)
        for s in strides
    )
    spec = families.ULTRALYTICS.make_spec(path.stem, size, detect.nc, heads)
    return replace(spec, color="gray") if _channels(model) == 1 else spec


def _channels(model: nn.Module) -> int:
    """Return the input's channels. The model's YAML comes first, since Focus multiplies them."""
    settings = getattr(model, "yaml", {})
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return int(
        settings.get("channels") or settings.get("ch") or (first.in_channels if first else 3)
    )
