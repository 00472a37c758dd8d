"""Build the engine for an ONNX file once, and keep it on disk for later runs."""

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
    """Return the file's serialized engine. A new one is cached only if it agrees with the CPU."""
    batch, device = options.batch or 1, open_device(options.gpu or 0)
    model, spec = load_artifact(onnx)
    spec = spec.with_capacity(options.max_det)
    engine_metadata = prepare_for_tensorrt(model, spec, use_plugins=True, fixed_thresholds=False)
    # The cache key is the graph and settings that TensorRT is given, so an upgrade that does not
    # change them causes no rebuild.
    settings = (engine_metadata, batch, builder.choose_library(None, device).name, device.name)
    entry = CacheEntry("engines", settings, [serialize(model), Path(builder.__file__).read_bytes()])
    if serialized := entry.read():
        return serialized
    built = builder.build_engine(
        model, spec, engine_metadata, builder.BuildOptions(batch), device, onnx
    )
    for note in (*built.notes, check_engine(built, onnx, device)):
        progress.note(note)
    entry.write(serialized := bytes(built.content))
    return serialized
