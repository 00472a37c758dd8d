"""Engines that were built to run an ONNX file, kept so that the next start need not build."""

from pathlib import Path

from yolo_deploy.cache import CacheEntry
from yolo_deploy.engine import builder
from yolo_deploy.engine.tail import swap_tail
from yolo_deploy.gpu.device import Device
from yolo_deploy.gpu.stream import Stream
from yolo_deploy.graph.artifact import load_artifact, serialize
from yolo_deploy.progress import LogReporter
from yolo_deploy.runtime.self_check import check_engine
from yolo_deploy.runtime.tensorrt import TensorRtEngine


def cached_engine(onnx: Path, batch: int, device: Device, max_det: int | None) -> TensorRtEngine:
    """A new engine is checked against the CPU first, and is not kept if it disagrees."""
    model, spec = load_artifact(onnx)
    spec = spec.with_room_for(max_det)
    description = swap_tail(model, spec, use_plugins=True, fixed_thresholds=False)
    # The key is what TensorRT is given, so an upgrade that leaves that alone costs no build.
    settings = (description, batch, builder.choose_library(None, device).name, device.name)
    entry = CacheEntry("engines", settings, [serialize(model), Path(builder.__file__).read_bytes()])
    if plan := entry.read():
        return TensorRtEngine(plan, onnx, Stream(device), batch)
    built = builder.build_plan(model, spec, description, builder.BuildOptions(batch), device, onnx)
    for note in (*built.notes, check_engine(built, onnx, device)):
        LogReporter().note(note)
    entry.write(bytes(built.content))
    return TensorRtEngine(built.content, onnx, Stream(device), batch)
