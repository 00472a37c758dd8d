"""Import an Ultralytics .pt file, with no code from the file.

Its layers come from the user's own copy of that package, which may have been customized. Without
the package, the standard layers come from ultralytics_layers.py.
"""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import UnavailableError, YoloDeployError, failure_in_user_code
from yolo_deploy.core.spec import TASKS, Head, ModelSpec
from yolo_deploy.importers import families
from yolo_deploy.importers.decode_check import as_rows, decode_agrees
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.pytorch.ultralytics_layers import LAYERS, Layer
from yolo_deploy.importers.pytorch.ultralytics_network import UltralyticsNetwork, is_yolo26
from yolo_deploy.importers.pytorch.unpickling import Stub, rebuild_module
from yolo_deploy.importers.source import Source, TorchSource
from yolo_deploy.io.images.synthetic import probe_input

_MODELS, _MODULES = "ultralytics.nn.tasks", "ultralytics.nn.modules."
_TASK_OF_CLASS = {
    "Detection": "detect",
    "Segmentation": "segment",
    "Pose": "pose",
    "OBB": "obb",
    "Classification": "classify",
}
_CLASSIFIER_SIZE = (224, 224)


class UltralyticsSource(TorchSource):
    """An Ultralytics model whose head has been replaced by its raw branches."""

    def __init__(self, network: nn.Module, spec: ModelSpec, files: tuple[Path, ...]) -> None:
        super().__init__(lambda: network, spec, files)

    def _at_size(self, width: int, height: int) -> Source:
        spec = families.at_size(self.spec, width, height)
        return UltralyticsSource(self.module, spec, self.files)


def load_ultralytics(checkpoint: Any, path: Path, options: ParsedOptions) -> Source:
    saved, task = _saved_model(checkpoint, path)
    arguments = checkpoint.get("train_args")
    arguments = arguments if isinstance(arguments, dict) else {}
    imgsz = arguments.get("imgsz")
    usual_size = families.DEFAULT_SIZE if TASKS[task].has_boxes else _CLASSIFIER_SIZE
    size = options.size or ((imgsz, imgsz) if isinstance(imgsz, int) else usual_size)
    try:
        model = _rebuild(saved, path).float().eval().requires_grad_(False)
        families.require_color_or_gray(_channels(model), path)
        source = _cut_at_heads(model, task, size, (path, *options.files))
    except YoloDeployError:
        raise
    except Exception as error:
        raise YoloDeployError(
            f"the layers of {path} do not run: {failure_in_user_code(error)}. Give the ONNX file "
            "that the code that trained it exports."
        ) from error
    names = families.class_names(getattr(model, "names", None), bool(arguments.get("data")))
    if len(names) == len(source.spec.labels) and not options.names:
        source.spec = source.spec.with_names(names)
    return source


def ultralytics_task(checkpoint: Any) -> str | None:
    """Return the task of an Ultralytics checkpoint, or its model's name if we lack that task."""
    package, _, name = _class_of(_model_stub(checkpoint)).rpartition(".")
    name = name.removesuffix("Model").removeprefix("YOLOv10")
    return _TASK_OF_CLASS.get(name, name) if package == _MODELS else None


def _model_stub(checkpoint: Any) -> Any:
    return (checkpoint.get("ema") or checkpoint.get("model")) if type(checkpoint) is dict else None


def _class_of(saved: Any) -> str:
    return saved.name if isinstance(saved, Stub) else ""


def _saved_model(checkpoint: Any, path: Path) -> tuple[Stub, str]:
    """Return the stub of the checkpoint's model, which must be Ultralytics', and its task."""
    saved, task = _model_stub(checkpoint), ultralytics_task(checkpoint)
    if _class_of(saved).startswith("models.yolo."):
        raise YoloDeployError(
            f"{path} needs the code of the YOLOv5 or YOLOv7 repository. Run its `python export.py "
            f"--weights {path}`, with --include onnx for v5 or --grid for v7, and give the "
            "ONNX file."
        )
    if task is None:
        raise YoloDeployError(
            f"{path} does not hold an Ultralytics model. For your own, name the function that "
            f"builds it: my_model.py:build `weights={str(path)!r}`."
        )
    if task.startswith("RTDETR"):
        raise YoloDeployError(
            f"{path} is an RT-DETR, which is read only from ONNX. Run `yolo export model={path} "
            "format=onnx`, and give that file."
        )
    families.require_known_task(task, path)
    return saved, task


def _rebuild(saved: Stub, path: Path) -> nn.Module:
    try:
        import ultralytics.nn.tasks  # noqa: F401
    except ImportError as error:
        return _rebuild_with_our_layers(saved, path, error)
    try:
        return rebuild_module(saved, _package_class, path)
    except YoloDeployError:
        # The package may be older than the model.
        with suppress(YoloDeployError):
            return _rebuild_with_our_layers(saved, path, None)
        raise


def _rebuild_with_our_layers(saved: Stub, path: Path, missing: ImportError | None) -> nn.Module:
    def needs_package(what: str) -> YoloDeployError:
        return UnavailableError(
            f"{path} has {what}, so it needs the ultralytics package ({missing}), which is under "
            "the AGPL. Run `pip install ultralytics`, or give the ONNX file that it exports."
        )

    def layer_class(name: str) -> Any:
        if name.startswith(f"{_MODELS}."):
            return Layer
        if not name.startswith(_MODULES):
            return _package_class(name)
        if (class_name := name.rpartition(".")[2]) not in LAYERS:
            raise needs_package(f"the layer {class_name[:40]}")
        return LAYERS[class_name]

    model = rebuild_module(saved, layer_class, path)
    for name, layer in model.named_modules():
        if isinstance(layer, Layer) and (parts := layer.unknown_parts()):
            raise needs_package(f"a customized layer, {name}.{min(parts)}")
    return model


def _package_class(name: str) -> Any:
    """Return the layer class of this name, or None if it is not allowed.

    Only modules that are already imported are searched, so a file cannot cause an import.
    """
    package, _, class_name = name.rpartition(".")
    if package == _MODELS and class_name.removesuffix("Model") not in _TASK_OF_CLASS:
        class_name = "DetectionModel" if class_name.endswith("DetectionModel") else ""
    elif not f"{package}.".startswith(("torch.nn.modules.", _MODULES, f"{_MODELS}.")):
        return None
    return vars(sys.modules[package]).get(class_name) if sys.modules.get(package) else None


def _cut_at_heads(model: Any, task: str, size: tuple[int, int], files: tuple[Path, ...]) -> Source:
    """Remove the model's decode. If the package supplied one, check that ours agrees with it."""
    path, head = files[0], model.model[-1]
    is_nms_free = TASKS[task].has_boxes and _select_branch(head)
    _prepare_for_inference(model)
    spec = _infer_spec(model, task, path, size)
    if is_nms_free:
        spec = families.for_one_to_one_head(spec, getattr(head, "max_det", families.DEFAULT_TOP_K))
    network = UltralyticsNetwork(model.model, spec, _normalization(model))
    source, pixels = UltralyticsSource(network, spec, files), probe_input(spec, 1)
    outputs = source.heads(pixels)
    if [x.size for x in outputs] != [*TASKS[task].network_output_sizes(spec).values()]:
        raise YoloDeployError(f"the outputs of {path} do not have the sizes that its head states.")
    if TASKS[task].has_boxes and not isinstance(model, Layer):
        head.shape = None  # This drops its cached grid, which still has the checkpoint's dtype.
        with torch.no_grad():
            decoded = model(torch.tensor(pixels))
        while not isinstance(decoded, Tensor):
            decoded = decoded[0]
        if not decode_agrees(as_rows(decoded.numpy(), spec), outputs, spec):
            raise YoloDeployError(f"{path} does not decode its boxes as YOLOv8, 11 or 26 do.")
    return source


def _select_branch(head: Any) -> bool:
    """Put the branch to export under the usual names, and return whether it is the NMS-free one.

    As in Ultralytics' predictor, it is the one-to-many branch, unless the checkpoint lacks that.
    """
    if is_nms_free := head.cv2 is None:
        for name, branch in list(head.named_children()):
            setattr(head, name.removeprefix("one2one_"), branch)
    head.end2end = False
    return is_nms_free


def _prepare_for_inference(model: Any) -> None:
    for layer in reversed(list(model.modules())):
        if isinstance(layer, nn.Upsample):
            vars(layer).setdefault("recompute_scale_factor", None)  # Older PyTorch saved none.
        elif isinstance(layer, Layer):
            layer.fuse()
    if not isinstance(model, Layer):
        model.fuse(verbose=False)


def _infer_spec(model: Any, task: str, path: Path, size: tuple[int, int]) -> ModelSpec:
    head = model.model[-1]
    if TASKS[task].has_boxes:
        spec = _detector_spec(head, path, size)
        # Each list has the spec for YOLOv8's formula, and then for YOLO26's.
        if hasattr(head, "kpt_shape"):
            spec = families.with_keypoints(spec, *map(int, head.kpt_shape))[is_yolo26(head)]
        elif hasattr(head, "ne"):
            spec = families.with_rotated_boxes(spec)[is_yolo26(head)]
        elif hasattr(head, "proto"):
            spec = families.with_masks(spec, head.nm, int(head.stride[0]) // 2)
    else:
        spec = families.classifier_spec(path.stem, size, head.linear.out_features)
    return replace(spec, color="gray") if _channels(model) == 1 else spec


def _detector_spec(head: Any, path: Path, size: tuple[int, int]) -> ModelSpec:
    strides = [int(stride) for stride in head.stride]
    families.require_multiple(*size, max(strides), path)
    heads = tuple(
        Head("distances", size[0] // s, size[1] // s, ((float(s), float(s)),), bins=head.reg_max)
        for s in strides
    )
    return families.ULTRALYTICS.make_spec(path.stem, size, head.nc, heads)


def _normalization(model: nn.Module) -> Tensor | None:
    """Return the mean and std in a classifier's saved transforms, unless they change nothing."""
    saved = getattr(model, "transforms", None)
    for step in saved.attributes.get("transforms", ()) if isinstance(saved, Stub) else ():
        if _class_of(step).endswith(".Normalize"):
            mean, std = (torch.as_tensor(step.attributes[k]).float() for k in ("mean", "std"))
            if mean.any() or (std != 1).any():
                return torch.stack(torch.broadcast_tensors(mean.flatten(), std.flatten()))
    return None


def _channels(model: nn.Module) -> int:
    """Return the input's channels. The model's YAML comes first, since Focus multiplies them."""
    settings = getattr(model, "yaml", {})
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return int(
        settings.get("channels") or settings.get("ch") or (first.in_channels if first else 3)
    )
