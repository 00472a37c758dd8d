"""ONNX Runtime sessions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.extras import require
from yolo_deploy.graph.artifact import serialize
from yolo_deploy.graph.integer_cpu import largest_products
from yolo_deploy.spec import Thresholds

# It raises its errors as well, and would warn that each threshold is an optional input.
_FATAL_ONLY = 4


def onnxruntime() -> Any:
    return require("onnxruntime", "cpu")


@contextmanager
def runtime_errors() -> Iterator[None]:
    """For graphs that came from elsewhere."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # They share no base class.
            raise
        raise YoloDeployError(f"ONNX Runtime cannot run the network: {error}".strip()) from error


def open_session(
    model: ir.Model, provider: Any = "CPUExecutionProvider", threads: int | None = None
) -> Any:
    has_integer_kernels = any(node.op_type == "QLinearConv" for node in model.graph)
    return _open(model, provider, threads, has_integer_kernels and int8_products_saturate())


def _open(model: ir.Model, provider: Any, threads: int | None, unsigned_weights: bool) -> Any:
    options = onnxruntime().SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or _allowed_cores()
    # Workers that spin on after a run take cores from the resize and from the caller.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Our own pass chooses the integer kernels, so any Q/DQ that is left is to be simulated.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.x64quantprecision", str(int(unsigned_weights)))
    return onnxruntime().InferenceSession(
        serialize(model), options, providers=[provider], enable_fallback=False
    )


@cache
def int8_products_saturate() -> bool:
    """Without VNNI, x86 sums pairs of uint8 x int8 products in 16 bits. uint8 weights avoid that
    at half the speed. ONNX Runtime's own test also charges that to AMD processors with VNNI."""
    model, feeds = largest_products()
    results = _open(model, "CPUExecutionProvider", 1, unsigned_weights=False).run(None, feeds)
    return any((result != 255).any() for result in results)


def _allowed_cores() -> int:
    """ONNX Runtime's default, 0, takes every core even from a process that is pinned to a few."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed


def threshold_feeds(thresholds: Thresholds) -> dict[str, NDArray[np.float32]]:
    return {name: np.array([value], np.float32) for name, value in thresholds.as_inputs().items()}
