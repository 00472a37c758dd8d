"""Take a trained YOLO to ONNX and TensorRT, with the source model's boxes.

Example:
    >>> import yolo_deploy as yd
    >>> onnx = yd.export("yolov4-tiny.cfg", precision="fp16")
    >>> yd.Detector(onnx)("street.jpg")
    <Detections: 2 person, 1 dog>
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "BenchmarkResult",
    "BenchmarkRow",
    "Classification",
    "Classifier",
    "Detections",
    "Detector",
    "FileResult",
    "Finding",
    "Frame",
    "Head",
    "Inspection",
    "Masks",
    "ModelSpec",
    "Package",
    "TrainingResult",
    "VerificationReport",
    "VideoWriter",
    "YoloDeployError",
    "benchmark",
    "build",
    "doctor",
    "draw",
    "export",
    "inspect",
    "package",
    "register_backend",
    "register_plugins",
    "train",
    "verify",
]

# Each name's module is imported on first use, so that the command line starts at once.
_MODULES = {
    "BenchmarkResult": "benchmarking.benchmark",
    "BenchmarkRow": "benchmarking.rows",
    "Classification": "core.results",
    "Classifier": "inference.classifier",
    "Detections": "core.results",
    "Detector": "inference.detector",
    "FileResult": "inference.files",
    "Finding": "verification.doctor",
    "Frame": "inference.streaming",
    "Head": "core.spec",
    "Inspection": "verification.inspection",
    "Masks": "core.masks",
    "ModelSpec": "core.spec",
    "Package": "serving.packager",
    "TrainingResult": "training.history",
    "VerificationReport": "verification.comparison",
    "VideoWriter": "io.video.recording",
    "YoloDeployError": "core.errors",
    "benchmark": "benchmarking.benchmark",
    "build": "conversion.build",
    "doctor": "verification.doctor",
    "draw": "io.drawing",
    "export": "conversion.export",
    "inspect": "verification.inspection",
    "package": "serving.packager",
    "register_backend": "backends.registry",
    "register_plugins": "backends.tensorrt.plugins",
    "train": "training.train",
    "verify": "verification.comparison",
}

if TYPE_CHECKING:
    from yolo_deploy.backends.registry import register_backend
    from yolo_deploy.backends.tensorrt.plugins import register_plugins
    from yolo_deploy.benchmarking.benchmark import BenchmarkResult, benchmark
    from yolo_deploy.benchmarking.rows import BenchmarkRow
    from yolo_deploy.conversion.build import build
    from yolo_deploy.conversion.export import export
    from yolo_deploy.core.errors import YoloDeployError
    from yolo_deploy.core.masks import Masks
    from yolo_deploy.core.results import Classification, Detections
    from yolo_deploy.core.spec import Head, ModelSpec
    from yolo_deploy.inference.classifier import Classifier
    from yolo_deploy.inference.detector import Detector
    from yolo_deploy.inference.files import FileResult
    from yolo_deploy.inference.streaming import Frame
    from yolo_deploy.io.drawing import draw
    from yolo_deploy.io.video.recording import VideoWriter
    from yolo_deploy.serving.packager import Package, package
    from yolo_deploy.training.history import TrainingResult
    from yolo_deploy.training.train import train
    from yolo_deploy.verification.comparison import VerificationReport, verify
    from yolo_deploy.verification.doctor import Finding, doctor
    from yolo_deploy.verification.inspection import Inspection, inspect
else:  # A type checker that saw __getattr__ would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
