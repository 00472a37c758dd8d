"""Benchmark rows for tests that need no measurement."""

from dataclasses import replace

from yolo_deploy.benchmarking.rows import BenchmarkRow


def made_up_row(fps, ap, **changes):
    names = ("m", "onnxruntime", "1", "cpu", "a cpu", "fp32", False, "64x64", 1)
    times = (1, 1, 1, 1, 1, 1)
    row = BenchmarkRow(*names, *times, fps, 10, 0.25, 0.45, ap, ap_images=9, task="detect")
    return replace(row, **changes)
