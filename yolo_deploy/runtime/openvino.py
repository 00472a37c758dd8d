"""The network on OpenVINO's CPU kernels, between our fitting and our decode and NMS."""

import sys
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from yolo_deploy.errors import UnavailableError, YoloDeployError
from yolo_deploy.extras import require
from yolo_deploy.graph.artifact import load_fp32_network, serialize
from yolo_deploy.graph.int8 import unsigned_activations
from yolo_deploy.graph.topology import Array
from yolo_deploy.media.fitting import fits_in_bytes, network_bytes, network_input
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, Stages, Tables
from yolo_deploy.runtime.cpu_streams import CpuStreams
from yolo_deploy.runtime.heads_cpu import CpuTail
from yolo_deploy.runtime.sessions import int8_products_saturate
from yolo_deploy.spec import ModelSpec, Thresholds

_CONVERTER = "openvino.tools.ovc"


def openvino() -> Any:
    """Without its model converter, which sends telemetry as it is imported."""
    if "openvino" in sys.modules:
        return require("openvino", "openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return require("openvino", "openvino")
    finally:
        sys.modules.pop(_CONVERTER, None)


class OpenVinoCpu(Backend):
    name, device = "openvino", "cpu"

    def __init__(self, path: Path, batch: int, threads: int | None = None) -> None:
        self.version = f"OpenVINO {openvino().__version__.partition('-')[0]}"
        (model, self.spec), self.batch = load_fp32_network(path), batch
        if self.spec.precision == "int8" and int8_products_saturate():
            raise UnavailableError(
                "this CPU has no VNNI, so OpenVINO's INT8 sums could overflow. Use onnxruntime."
            )
        unsigned_activations(model)
        content, self._takes_bytes = serialize(model), fits_in_bytes(self.spec)
        self._streams = CpuStreams(batch, threads, partial(_Network, content, self.spec, threads))
        floats = self._streams.model.floats
        self.version += f" ({floats})"
        self.has_16_bit_floats = floats != "f32"
        self._tail = CpuTail(self.spec) if self.spec.heads else None

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Tables:
        def one(network: _Network, image: Image) -> Tables:
            heads = network(self._pixels(image))
            return self._tail(heads, thresholds) if self._tail else [heads[0].copy()]

        return self._streams.run(one, images)

    def stages(self, images: Sequence[Image]) -> Stages:
        tail = partial(self._tail, thresholds=self.spec.thresholds) if self._tail else None
        return self._streams.stages(images, self._pixels, self._streams.model, tail)

    def close(self) -> None:
        self._streams.close()

    def _pixels(self, image: Image) -> Array:
        if self._takes_bytes:
            return network_bytes(image, self.spec)[None]
        return network_input([image], self.spec)


class _Network:
    def __init__(self, content: bytes, spec: ModelSpec, threads: int | None, streams: int) -> None:
        settings: dict[str, object] = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads or 0,
        }
        # Pinning would put every open model, and every process, on the same first cores.
        settings["ENABLE_CPU_PINNING"] = False
        if spec.precision == "fp32":  # Otherwise it takes the CPU's 16-bit type, if there is one.
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        try:
            network = (core := openvino().Core()).read_model(content)
            network.reshape([1, spec.channels, spec.height, spec.width])
            network = _taking_bytes(network, spec) if fits_in_bytes(spec) else network
            self._compiled = core.compile_model(network, "CPU", settings)
        except RuntimeError as error:
            raise YoloDeployError(f"OpenVINO cannot run {spec.name}: {error}".strip()) from error
        self.floats = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self._requests = threading.local()

    def __call__(self, pixels: Array) -> Sequence[Array]:
        """The results last until this thread's next call."""
        if not hasattr(self._requests, "own"):
            self._requests.own = self._compiled.create_infer_request()
        results = self._requests.own.infer(pixels, share_inputs=True, share_outputs=True)
        heads: Sequence[Array] = results.to_tuple()
        return heads


def _taking_bytes(network: Any, spec: ModelSpec) -> Any:
    """It then scales them as it lays them out for the first convolution."""
    library = openvino()
    pixels = (steps := library.preprocess.PrePostProcessor(network)).input()
    pixels.tensor().set_element_type(library.Type.u8).set_layout(library.Layout("NHWC"))
    pixels.model().set_layout(library.Layout("NCHW"))
    pixels.preprocess().convert_element_type(library.Type.f32).scale(1 / spec.pixel_scale)
    return steps.build()
