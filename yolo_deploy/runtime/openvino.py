"""The network on OpenVINO's CPU kernels, between our fitting and our decode and NMS."""

import sys
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from yolo_deploy.errors import UnavailableError, YoloDeployError
from yolo_deploy.extras import require
from yolo_deploy.graph.artifact import load_artifact, remove_tail, serialize
from yolo_deploy.graph.fp16 import to_fp32
from yolo_deploy.graph.int8 import unsigned_activations
from yolo_deploy.graph.topology import Array
from yolo_deploy.media.fitting import fits_in_bytes, network_bytes, network_input
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, Stages, Tables
from yolo_deploy.runtime.cpu_streams import CpuStreams
from yolo_deploy.runtime.heads_cpu import CpuTail
from yolo_deploy.runtime.sessions import int8_products_saturate
from yolo_deploy.spec import Thresholds

_CONVERTER = "openvino.tools.ovc"


def openvino() -> Any:
    """Without its model converter, which sends telemetry as it is imported."""
    if "openvino" in sys.modules:
        return require("openvino", "openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return require("openvino", "openvino")
    finally:
        del sys.modules[_CONVERTER]


class OpenVinoCpu(Backend):
    name, device = "openvino", "cpu"

    def __init__(self, path: Path, batch: int, threads: int | None = None) -> None:
        library = openvino()
        self.version = f"OpenVINO {library.__version__.partition('-')[0]}"
        (model, self.spec), self.batch = load_artifact(path), batch
        if self.spec.precision == "int8" and int8_products_saturate():
            raise UnavailableError(
                "this CPU has no VNNI, so OpenVINO's INT8 sums could overflow. Use onnxruntime."
            )
        remove_tail(model, self.spec)
        to_fp32(model)
        unsigned_activations(model)
        self._streams, self._requests = CpuStreams(batch, threads), threading.local()
        self._takes_bytes = fits_in_bytes(self.spec)
        try:
            self._compiled = self._compile(library, serialize(model), threads)
        except RuntimeError as error:
            raise YoloDeployError(f"OpenVINO cannot run {path}: {error}".strip()) from error
        floats = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.version += f" ({floats})"
        self.has_16_bit_floats = floats != "f32"
        self._tail = CpuTail(self.spec) if self.spec.heads else None

    def _compile(self, library: Any, content: bytes, threads: int | None) -> Any:
        spec, network = self.spec, (core := library.Core()).read_model(content)
        network.reshape([1, spec.channels, spec.height, spec.width])
        if self._takes_bytes:  # It scales them as it lays them out for the first convolution.
            pixels = (steps := library.preprocess.PrePostProcessor(network)).input()
            pixels.tensor().set_element_type(library.Type.u8).set_layout(library.Layout("NHWC"))
            pixels.model().set_layout(library.Layout("NCHW"))
            pixels.preprocess().convert_element_type(library.Type.f32).scale(1 / spec.pixel_scale)
            network = steps.build()
        settings = {"NUM_STREAMS": self._streams.count, "INFERENCE_NUM_THREADS": threads or 0}
        # Pinning would put every open model, and every process, on the same first cores.
        fixed: dict[str, object] = {"ENABLE_CPU_PINNING": False}
        if spec.precision == "fp32":  # Otherwise it takes the CPU's 16-bit type, if there is one.
            fixed["INFERENCE_PRECISION_HINT"] = "f32"
        return core.compile_model(network, "CPU", settings | fixed)

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Tables:
        def one(image: Image) -> Tables:
            heads = self._network(self._pixels(image))
            return self._tail(heads, thresholds) if self._tail else [heads[0].copy()]

        return self._streams.run(one, images)

    def stages(self, images: Sequence[Image]) -> Stages:
        tail = partial(self._tail, thresholds=self.spec.thresholds) if self._tail else None
        return self._streams.stages(images, self._pixels, self._network, tail)

    def close(self) -> None:
        self._streams.close()

    def _pixels(self, image: Image) -> Array:
        if self._takes_bytes:
            return network_bytes(image, self.spec)[None]
        return network_input([image], self.spec)

    def _network(self, pixels: Array) -> Sequence[Array]:
        """The results last until this thread's next call."""
        if not hasattr(self._requests, "own"):
            self._requests.own = self._compiled.create_infer_request()
        results = self._requests.own.infer(pixels, share_inputs=True, share_outputs=True)
        heads: Sequence[Array] = results.to_tuple()
        return heads
