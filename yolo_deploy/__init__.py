"""Take a trained YOLO to ONNX and TensorRT, with the source model's boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolo_deploy.building import build
    from yolo_deploy.detections import Classification, Detections
    from yolo_deploy.engine.plugins import register_plugins
    from yolo_deploy.errors import YoloDeployError
    from yolo_deploy.exporter import export
    from yolo_deploy.runtime.classifier import Classifier
    from yolo_deploy.runtime.detector import Detector
    from yolo_deploy.runtime.streaming import Frame
    from yolo_deploy.spec import Head, ModelSpec

__all__ = [
    "Classification",
    "Classifier",
    "Detections",
    "Detector",
    "Frame",
    "Head",
    "ModelSpec",
    "YoloDeployError",
    "build",
    "export",
    "register_plugins",
]

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "Classification": "detections",
    "Classifier": "runtime.classifier",
    "Detections": "detections",
    "Detector": "runtime.detector",
    "Frame": "runtime.streaming",
    "Head": "spec",
    "ModelSpec": "spec",
    "YoloDeployError": "errors",
    "build": "building",
    "export": "exporter",
    "register_plugins": "engine.plugins",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
