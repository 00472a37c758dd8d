"""Engines that were built to run an ONNX file, kept so that the next start need not build."""

from pathlib import Path

from yolo_deploy.cache import cached
from yolo_deploy.engine.builder import BuildOptions, build_plan, choose_library
from yolo_deploy.gpu.device import Device


def cached_plan(onnx: Path, batch: int, device: Device | None) -> bytes:
    ours = sorted(Path(__file__).parents[1].rglob("*.py"))
    machine = (choose_library(None, device).name, device and (device.name, device.architecture))
    return cached(
        "engines",
        [onnx, *ours],
        (batch, machine),
        lambda: bytes(build_plan(onnx, BuildOptions(batch), device).content),
    )
