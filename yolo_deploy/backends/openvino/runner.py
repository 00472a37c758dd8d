"""The network on OpenVINO's CPU kernels, between our fitting and our decode and NMS."""

import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from yolo_deploy.backends.base import Outputs, Runner, RunOptions, Stages
from yolo_deploy.backends.common.cpu_streams import CpuStreams
from yolo_deploy.backends.common.self_check import require_cpu_results
from yolo_deploy.core import progress
from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import WrongResultError, YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, Thresholds
from yolo_deploy.graph.artifact import load_fp32_network, serialize
from yolo_deploy.graph.passes.cutting import cut_at
from yolo_deploy.graph.passes.qdq import SIGNED, UNSIGNED, remove_caps, set_integer_types
from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor
from yolo_deploy.graph.probing import layer_tensors
from yolo_deploy.graph.sessions import int8_products_saturate
from yolo_deploy.io.cache import cached
from yolo_deploy.io.images.preprocessing import fits_in_bytes, network_bytes, network_input
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.images.synthetic import generated_scene

_CONVERTER = "openvino.tools.ovc"
_SCENES = 2


def openvino() -> Any:
    """Without its model converter, which sends telemetry as it is imported."""
    if "openvino" in sys.modules:
        return require("openvino", "openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return require("openvino", "openvino")
    finally:
        sys.modules.pop(_CONVERTER, None)


class OpenVinoRunner(Runner):
    """An FP16 or INT8 file runs in the CPU's 16-bit type and integer kernels, where it has them.

    Export checks neither, and bf16 is coarser than FP16. So the results are first compared with
    ONNX Runtime's, as a new engine's are, and a model that fails runs in FP32 arithmetic instead.
    """

    name, device = "openvino", "cpu"

    def __init__(self, path: Path, options: RunOptions) -> None:
        self._library = f"OpenVINO {openvino().__version__.partition('-')[0]}"
        self._path, self.batch, self._threads = path, options.batch or 1, options.threads
        model, spec = load_fp32_network(path)
        self.spec = spec.with_room_for(options.max_det)
        self._takes_bytes = fits_in_bytes(self.spec)
        self._postprocess = CpuPostprocessor(self.spec)
        self._start(model, exact=self.spec.precision == "fp32")
        if (self.has_16_bit_floats or self._uses_integers) and not self._passes_its_check():
            progress.note(
                f"{self.version} changes the results of {self.spec.name} by more than "
                f"{self.spec.precision.upper()} allows, so the network will run in FP32."
            )
            self.close()
            self._start(model, exact=True)

    @property
    def emulates_precision(self) -> bool:
        return super().emulates_precision and not self.has_16_bit_floats

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        def one(network: _Network, image: Image) -> Outputs:
            return self._postprocess(network(self._pixels(image)), thresholds)

        return self._streams.run(one, images)

    def stages(self, images: Sequence[Image]) -> Stages:
        tail = partial(self._postprocess, thresholds=self.spec.thresholds)
        return self._streams.stages(
            images, self._pixels, self._streams.model, tail if self.spec.has_postprocess else None
        )

    def close(self) -> None:
        self._streams.close()

    def heads(self, pixels: Array) -> list[Array]:
        """Return the raw heads for one prepared image."""
        return self._probe(load_fp32_network(self._path)[0], pixels)

    def layers(self, pixels: Array) -> dict[str, Array]:
        """Return each convolution's result for one prepared image, by the name of its node."""
        model = load_fp32_network(self._path)[0]
        cut_at(model, (tensors := layer_tensors(model)).values())
        return dict(zip(tensors, self._probe(model, pixels), strict=True))

    def _probe(self, model: ir.Model, pixels: Array) -> list[Array]:
        network = self._compiler(model, takes_bytes=False)(1)
        return [result.copy() for result in network(pixels)]

    def _start(self, model: ir.Model, exact: bool) -> None:
        self._exact = exact
        self._uses_integers = (
            self.spec.precision == "int8" and not exact and not int8_products_saturate()
        )
        compiler = self._compiler(model, self._takes_bytes)
        self._streams = CpuStreams(self.batch, self._threads, compiler)
        floats = self._streams.model.floats
        self.version, self.has_16_bit_floats = f"{self._library} ({floats})", floats != "f32"

    def _compiler(self, model: ir.Model, takes_bytes: bool) -> Callable[[int], "_Network"]:
        """Return a function that compiles the model for a number of streams."""
        if self.spec.precision == "int8":
            remove_caps(model)
            # OpenVINO has integer kernels for int8 weights, and computes uint8 ones in float.
            weights = SIGNED if self._uses_integers else UNSIGNED
            set_integer_types(model, activations=UNSIGNED, weights=weights)
        content = serialize(model)
        return partial(_Network, content, self.spec, takes_bytes, self._exact, self._threads)

    def _passes_its_check(self) -> bool:
        """The verdict is cached, because the comparison takes longer than the rest of a start."""

        def compare() -> bytes:
            scenes = [generated_scene(seed=seed) for seed in range(_SCENES)]
            try:
                require_cpu_results(self, self._path, scenes)
            except WrongResultError:
                return b"fails"
            return b"passes"

        processor = openvino().Core().get_property("CPU", "FULL_DEVICE_NAME")
        settings = (self.version, processor, self._uses_integers)
        return cached("openvino-checks", [self._path], settings, compare) == b"passes"

    def _pixels(self, image: Image) -> Array:
        if self._takes_bytes:
            return network_bytes(image, self.spec)[None]
        return network_input([image], self.spec)


class _Network:
    def __init__(
        self,
        content: bytes,
        spec: ModelSpec,
        takes_bytes: bool,
        exact: bool,
        threads: int | None,
        streams: int,
    ) -> None:
        settings: dict[str, object] = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads or default_threads(),
        }
        # Pinning would put every open model, and every process, on the same first cores.
        settings["ENABLE_CPU_PINNING"] = False
        if exact:  # Otherwise it takes the CPU's 16-bit type, if there is one.
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        try:
            network = (core := openvino().Core()).read_model(content)
            network.reshape([1, spec.channels, spec.height, spec.width])
            network = _taking_bytes(network, spec) if takes_bytes else network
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
