"""Engines that were built to run an ONNX file, kept so that the next start need not build."""

from pathlib import Path

from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.tensorrt import builder
from yolo_deploy.backends.tensorrt.engine_check import check_engine
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.core import progress
from yolo_deploy.graph.artifact import load_artifact, serialize
from yolo_deploy.io.cache import CacheEntry


def cached_engine(onnx: Path, options: RunOptions) -> bytes:
    """A new engine is checked against the CPU first, and is not kept if it disagrees."""
    batch, device = options.batch or 1, open_device(options.gpu or 0)
    model, spec = load_artifact(onnx)
    spec = spec.with_room_for(options.max_det)
    description = prepare_for_tensorrt(model, spec, use_plugins=True, fixed_thresholds=False)
    # The key is what TensorRT is given, so an upgrade that leaves that alone costs no build.
    settings = (description, batch, builder.choose_library(None, device).name, device.name)
    entry = CacheEntry("engines", settings, [serialize(model), Path(builder.__file__).read_bytes()])
    if plan := entry.read():
        return plan
    built = builder.build_engine(
        model, spec, description, builder.BuildOptions(batch), device, onnx
    )
    for note in (*built.notes, check_engine(built, onnx, device)):
        progress.note(note)
    entry.write(plan := bytes(built.content))
    return plan
