"""Take a trained YOLO to ONNX and TensorRT, with the source model's boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolo_deploy.backends.tensorrt.plugins import register_plugins
    from yolo_deploy.conversion.build import build
    from yolo_deploy.conversion.export import export
    from yolo_deploy.core.errors import YoloDeployError
    from yolo_deploy.core.results import Classification, Detections
    from yolo_deploy.core.spec import Head, ModelSpec
    from yolo_deploy.inference.classifier import Classifier
    from yolo_deploy.inference.detector import Detector
    from yolo_deploy.inference.streaming import Frame

__version__ = "0.1.0"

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
    "Classification": "core.results",
    "Classifier": "inference.classifier",
    "Detections": "core.results",
    "Detector": "inference.detector",
    "Frame": "inference.streaming",
    "Head": "core.spec",
    "ModelSpec": "core.spec",
    "YoloDeployError": "core.errors",
    "build": "conversion.build",
    "export": "conversion.export",
    "register_plugins": "backends.tensorrt.plugins",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
