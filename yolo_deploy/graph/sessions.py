"""Open ONNX Runtime sessions with the settings that make our graphs exact and fast."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import LIMIT_INPUT, ModelSpec, Thresholds
from yolo_deploy.graph import IR_VERSION, OPSET
from yolo_deploy.graph.metadata import model_proto_class

if TYPE_CHECKING:
    import onnx_ir as ir

CPU = "CPUExecutionProvider"
_CHANNELS = 64
# ONNX Runtime raises the errors that it logs, and would warn about each optional input.
_FATAL_ONLY = 4


def onnxruntime(extra: str = "cpu") -> Any:
    """Import ONNX Runtime with its telemetry off. By default it reports to Microsoft."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    library = require("onnxruntime", extra)
    if os.environ["ORT_DISABLE_TELEMETRY"] == "1":  # On Windows it does not read that variable.
        library.disable_telemetry_events()
    return library


@contextmanager
def runtime_errors() -> Iterator[None]:
    """Turn ONNX Runtime's exceptions into ours, around a graph that may be faulty."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # They share no base class.
            raise
        raise YoloDeployError(f"ONNX Runtime cannot run the network: {error}".strip()) from error


def open_session(model: "ir.Model", provider: Any = CPU, threads: int | None = None) -> Any:
    from yolo_deploy.graph.artifact import serialize

    has_integer_kernels = any(node.op_type == "QLinearConv" for node in model.graph)
    return open_serialized(serialize(model), has_integer_kernels, threads, provider)


def open_serialized(
    content: bytes, has_integer_kernels: bool, threads: int | None, provider: Any = CPU
) -> Any:
    unsigned_weights = has_integer_kernels and int8_products_saturate()
    options = onnxruntime().SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or default_threads()
    # Threads that keep spinning after a run take cores from image resizing and from the caller.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Our own pass chooses the integer kernels, so any Q/DQ that is left is to be simulated.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.x64quantprecision", str(int(unsigned_weights)))
    return onnxruntime().InferenceSession(content, options, [provider], enable_fallback=False)


@cache
def int8_products_saturate() -> bool:
    """Return whether this CPU's INT8 convolutions overflow, by running some.

    Without VNNI, x86 sums pairs of uint8 x int8 products in 16 bits. uint8 weights avoid that at
    half the speed. ONNX Runtime's own test would also slow down AMD processors that have VNNI.
    """
    feeds = {"x": np.full((1, _CHANNELS, 8, 8), 255, np.uint8)}
    results = open_serialized(_saturation_test_model(), False, threads=1).run(None, feeds)
    return any((result != 255).any() for result in results)


def _saturation_test_model() -> bytes:
    """Return a model of convolutions with weights of 127, which output 255 unless they saturate."""
    arrays: dict[str, Any] = {"one": np.float32(1), "u0": np.uint8(0), "s0": np.int8(0)}
    nodes = []
    # The runtime has other kernels for 1x1, for larger sizes and for an odd number of channels.
    for index, (filters, size) in enumerate(((64, 1), (64, 3), (6, 3))):
        kernel = np.full((filters, _CHANNELS, size, size), 127, np.int8)
        arrays |= {f"kernel{index}": kernel, f"sum{index}": np.float32(kernel[0].sum())}
        inputs = ["x", "one", "u0", f"kernel{index}", "one", "s0", f"sum{index}", "u0"]
        nodes.append({"op_type": "QLinearConv", "input": inputs, "output": [f"y{index}"]})
    types = {"float32": 1, "uint8": 2, "int8": 3}
    uint8 = {"tensor_type": {"elem_type": types["uint8"]}}
    graph = {
        "node": nodes,
        "initializer": [
            {
                "name": name,
                "dims": x.shape,
                "data_type": types[x.dtype.name],
                "raw_data": x.tobytes(),
            }
            for name, x in arrays.items()
        ],
        "input": [{"name": "x", "type": uint8}],
        "output": [{"name": node["output"][0], "type": uint8} for node in nodes],
    }
    model = model_proto_class()(
        ir_version=IR_VERSION, opset_import=[{"version": OPSET}], graph=graph
    )
    return bytes(model.SerializeToString())


def threshold_feeds(thresholds: Thresholds, spec: ModelSpec) -> dict[str, NDArray[np.float32]]:
    """Return the value of each threshold input that the model's ONNX graph has."""
    given = thresholds.as_inputs()
    values = {name: given[name] for name in spec.threshold_inputs}
    if values and thresholds.max_det and spec.max_detections is None:  # NMS can then stop early.
        values[LIMIT_INPUT] = thresholds.max_det
    return {name: np.array([value], np.float32) for name, value in values.items()}
