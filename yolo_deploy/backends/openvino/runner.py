"""Run the network on OpenVINO's CPU kernels, with our own preprocessing, decode and NMS."""

import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from yolo_deploy.backends.base import Outputs, Probes, Runner, RunOptions, Stages
from yolo_deploy.backends.common.cpu_streams import CpuStreams
from yolo_deploy.backends.common.self_check import require_match_with_cpu
from yolo_deploy.core import progress
from yolo_deploy.core.cpu import default_threads
from yolo_deploy.core.errors import WrongResultError, YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, Thresholds
from yolo_deploy.graph.artifact import load_fp32_network, serialize
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.passes.qdq import (
    SIGNED,
    UNSIGNED,
    remove_openvino_workaround,
    set_integer_types,
)
from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor
from yolo_deploy.graph.probing import layer_tensors
from yolo_deploy.graph.sessions import int8_products_saturate
from yolo_deploy.io.cache import cached
from yolo_deploy.io.images.preprocessing import accepts_uint8_input, preprocess, preprocess_uint8
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.images.synthetic import generated_scene

_CONVERTER = "openvino.tools.ovc"
_TEST_IMAGES = 2


def openvino() -> Any:
    """Import OpenVINO without its model converter, which sends telemetry as it is imported."""
    if "openvino" in sys.modules:
        return require("openvino", "openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return require("openvino", "openvino")
    finally:
        sys.modules.pop(_CONVERTER, None)


class OpenVinoRunner(Runner):
    """Runs an FP16 or INT8 file with the CPU's 16-bit floats and integer kernels, if it has them.

    The export validates neither of those code paths, and bf16 is less precise than FP16. So the
    results are first compared with ONNX Runtime's, and a model that fails the comparison runs in
    FP32 arithmetic instead.
    """

    name = "openvino"

    def __init__(self, path: Path, options: RunOptions) -> None:
        self._runtime_name = f"OpenVINO {openvino().__version__.partition('-')[0]}"
        self._path, self.batch, self._threads = path, options.batch or 1, options.threads
        model, spec = load_fp32_network(path)
        self.spec = spec.with_capacity(options.max_det)
        self._uint8_input = accepts_uint8_input(self.spec)
        self._postprocess = CpuPostprocessor(self.spec)
        self._compile(model, force_fp32=self.spec.precision == "fp32")
        if (self.has_16_bit_floats or self._uses_integers) and not self._agrees_with_onnxruntime():
            progress.note(
                f"{self.version} changes the results of {self.spec.name} by more than "
                f"{self.spec.precision.upper()} allows, so the network will run in FP32."
            )
            self.close()
            self._compile(model, force_fp32=True)

    @property
    def emulates_precision(self) -> bool:
        return super().emulates_precision and not self.has_16_bit_floats

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        def infer_one(network: _Network, image: Image) -> Outputs:
            return self._postprocess(network(self._preprocess(image)), thresholds)

        return self._streams.run(infer_one, images)

    def stages(self, images: Sequence[Image]) -> Stages:
        decode_nms = partial(self._postprocess, thresholds=self.spec.thresholds)
        postprocess = decode_nms if self.spec.has_postprocess else None
        return self._streams.stages(images, self._preprocess, self._streams.model, postprocess)

    def close(self) -> None:
        self._streams.close()

    def probes(self, onnx: Path | None) -> Probes:
        """Return probes that run on OpenVINO as the model does. Each is compiled on first use."""

        @cache
        def head_network() -> _Network:
            return self._compiler(load_fp32_network(self._path)[0], uint8_input=False)(1)

        @cache
        def layer_network() -> tuple[list[str], _Network]:
            model = load_fp32_network(self._path)[0]
            set_graph_outputs(model, (tensors := layer_tensors(model)).values())
            return [*tensors], self._compiler(model, uint8_input=False)(1)

        def heads(pixels: Array) -> list[Array]:
            return [head.copy() for head in head_network()(pixels)]

        def layers(pixels: Array) -> dict[str, Array]:
            names, network = layer_network()
            return {name: x.copy() for name, x in zip(names, network(pixels), strict=True)}

        return Probes(heads, layers)

    def _compile(self, model: ir.Model, force_fp32: bool) -> None:
        self._force_fp32 = force_fp32
        self._uses_integers = (
            self.spec.precision == "int8" and not force_fp32 and not int8_products_saturate()
        )
        compiler = self._compiler(model, self._uint8_input)
        self._streams = CpuStreams(self.batch, self._threads, compiler)
        float_type = self._streams.model.float_type
        self.version = f"{self._runtime_name} ({float_type})"
        self.has_16_bit_floats = float_type != "f32"

    def _compiler(self, model: ir.Model, uint8_input: bool) -> Callable[[int], "_Network"]:
        """Return a function that compiles the model for a number of streams."""
        if self.spec.precision == "int8":
            remove_openvino_workaround(model)
            # OpenVINO has integer kernels for int8 weights, and computes uint8 ones in float.
            weights = SIGNED if self._uses_integers else UNSIGNED
            set_integer_types(model, activations=UNSIGNED, weights=weights)
        content = serialize(model)
        return partial(_Network, content, self.spec, uint8_input, self._force_fp32, self._threads)

    def _agrees_with_onnxruntime(self) -> bool:
        """Compare its results with ONNX Runtime's.

        The answer is cached, because the comparison takes longer than the rest of loading the
        model.
        """

        def compare() -> bytes:
            scenes = [generated_scene(seed=seed) for seed in range(_TEST_IMAGES)]
            try:
                require_match_with_cpu(self, self._path, scenes)
            except WrongResultError:
                return b"fails"
            return b"passes"

        processor = openvino().Core().get_property("CPU", "FULL_DEVICE_NAME")
        settings = (self.version, processor, self._uses_integers)
        return cached("openvino-checks", [self._path], settings, compare) == b"passes"

    def _preprocess(self, image: Image) -> Array:
        if self._uint8_input:
            return preprocess_uint8(image, self.spec)[None]
        return preprocess([image], self.spec)


class _Network:
    """A compiled OpenVINO model, which several threads may call at once with one image each."""

    def __init__(
        self,
        content: bytes,
        spec: ModelSpec,
        uint8_input: bool,
        force_fp32: bool,
        threads: int | None,
        streams: int,
    ) -> None:
        settings: dict[str, object] = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads or default_threads(),
        }
        # Pinning would put every open model, and every process, on the same first cores.
        settings["ENABLE_CPU_PINNING"] = False
        if force_fp32:  # Otherwise OpenVINO uses the CPU's 16-bit float type, if it has one.
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        try:
            network = (core := openvino().Core()).read_model(content)
            network.reshape([1, spec.channels, spec.height, spec.width])
            network = _with_uint8_input(network, spec) if uint8_input else network
            self._compiled = core.compile_model(network, "CPU", settings)
        except RuntimeError as error:
            raise YoloDeployError(f"OpenVINO cannot run {spec.name}: {error}".strip()) from error
        self.float_type = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self._per_thread = threading.local()

    def __call__(self, pixels: Array) -> Sequence[Array]:
        """Return the network's outputs, which this thread's next call overwrites."""
        if not hasattr(self._per_thread, "request"):
            self._per_thread.request = self._compiled.create_infer_request()
        results = self._per_thread.request.infer(pixels, share_inputs=True, share_outputs=True)
        heads: Sequence[Array] = results.to_tuple()
        return heads


def _with_uint8_input(network: Any, spec: ModelSpec) -> Any:
    """Make the network take 8-bit NHWC pixels, which OpenVINO scales and transposes in one pass."""
    library = openvino()
    pixels = (steps := library.preprocess.PrePostProcessor(network)).input()
    pixels.tensor().set_element_type(library.Type.u8).set_layout(library.Layout("NHWC"))
    pixels.model().set_layout(library.Layout("NCHW"))
    pixels.preprocess().convert_element_type(library.Type.f32).scale(1 / spec.pixel_scale)
    return steps.build()
