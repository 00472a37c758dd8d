"""Build a TensorRT engine from an ONNX graph, with classic TensorRT or TensorRT-RTX."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from yolo_deploy.backends.cuda.device import Device
from yolo_deploy.backends.tensorrt.description import EngineDescription
from yolo_deploy.backends.tensorrt.library import (
    Flavor,
    TensorRt,
    installed_tensorrts,
    load_tensorrt,
)
from yolo_deploy.backends.tensorrt.plugin_library import find_plugin_library, load_plugin_library
from yolo_deploy.backends.tensorrt.plugins import register_plugins_with
from yolo_deploy.backends.tensorrt.rtx_alias import load_rtx_library_alias
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.extras import install_command
from yolo_deploy.core.spec import ModelSpec, check_batch
from yolo_deploy.graph.artifact import serialize
from yolo_deploy.graph.passes.fp16 import to_fp32
from yolo_deploy.io.cache import CacheEntry
from yolo_deploy.io.files import PathLike

_HOPPER = 90
_RTX_DEFAULT_ARCHITECTURES = (
    80,
    86,
    89,
    120,
    121,
)  # The SM versions that RTX builds for by default.


@dataclass(frozen=True)
class BuildOptions:
    """The options of `yd.build()` that configure TensorRT. Its docstring describes them."""

    batch: int = 1
    opt_batch: int | None = None
    workspace: int | None = None
    trt: Flavor | None = None
    plugins: bool = True
    embed_plugins: bool = False
    plugin_library: PathLike | None = None
    fixed_thresholds: bool | None = None

    def __post_init__(self) -> None:
        check_batch(self.batch)
        if self.opt_batch is not None and not 1 <= self.opt_batch <= self.batch:
            raise YoloDeployError(f"`opt_batch=` must be between 1 and `batch=` ({self.batch}).")
        if self.workspace is not None and not 1 <= self.workspace <= 1 << 20:
            raise YoloDeployError("`workspace=` is in MiB, and must be between 1 and 1,048,576.")
        if not self.plugins and (self.embed_plugins or self.plugin_library):
            raise YoloDeployError(
                "`embed_plugins=True` and `plugin_library=` need the plugins. Drop `plugins=False`."
            )

    @property
    def thresholds_are_fixed(self) -> bool:
        return not self.plugins if self.fixed_thresholds is None else self.fixed_thresholds


@dataclass(frozen=True)
class BuiltEngine:
    """A serialized engine, and what its user should be told about it."""

    content: memoryview
    spec: ModelSpec
    loads_on: str
    """Which TensorRT and which GPUs can load it."""
    embeds_plugins: bool = False
    notes: tuple[str, ...] = ()


class _BuildError(YoloDeployError):
    """The graph was parsed, and TensorRT found no way to run it."""


def build_engine(
    model: ir.Model,
    spec: ModelSpec,
    description: EngineDescription,
    options: BuildOptions,
    device: Device | None,
    onnx: Path,
) -> BuiltEngine:
    """Build an engine from the graph that `prepare_for_tensorrt` made.

    If an INT8 graph does not build, its FP16 parts are changed to FP32 in place for a second try.
    `onnx` names the model in error messages.
    """
    notes = []
    try:
        content, loads_on = compile_network(model, description, options, device, onnx)
    except _BuildError as error:
        if spec.precision != "int8":
            raise
        # On Jetson Orin, TensorRT 10.16 finds no kernel for Q/DQ with FP16 scales.
        to_fp32(model)
        content, loads_on = compile_network(model, description, options, device, onnx)
        notes.append(f"It did not build with FP16, so the other layers run in FP32: {error}")
    if spec.precision == "int8" and choose_library(options.trt, device).is_rtx:
        notes.append(
            "TensorRT-RTX may run INT8 no faster than FP16. Compare them with `yd.benchmark()`."
        )
    embeds_plugins = options.embed_plugins and description.plugins
    return BuiltEngine(content, spec, loads_on, embeds_plugins, tuple(notes))


def compile_network(
    model: ir.Model,
    description: EngineDescription | None,
    options: BuildOptions,
    device: Device | None,
    onnx: Path,
) -> tuple[memoryview, str]:
    """Return the serialized engine, and a phrase that says which TensorRT and GPUs can load it."""
    library = choose_library(options.trt, device)
    plugin_path = None
    if description and description.plugins:
        if options.embed_plugins or options.plugin_library:
            plugin_path = find_plugin_library(options.plugin_library)
        else:
            register_plugins_with(library)
            if device:  # Classic TensorRT runs the plugins while it builds.
                device.load_kernels()
        if library.is_rtx:
            load_rtx_library_alias()
    trt = library.api
    with device.current() if device else nullcontext():
        builder = trt.Builder(library.logger)
        if plugin_path:
            load_plugin_library(library, builder, plugin_path)
        # TensorRT 10 obeys the graph's types only with this flag; later versions always do.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, library.logger)
        if not parser.parse(serialize(model)):
            # Older parsers do not send their errors to the logger.
            causes = (parser.get_error(index).desc() for index in range(parser.num_errors))
            raise library.failure(f"parse {onnx}", *causes)
        if description:
            network.name = description.to_name()
        config = _configure(library, builder, network, options)
        if plugin_path and options.embed_plugins:
            config.plugins_to_serialize = [str(plugin_path)]
        gpus = _target(library, config, device)
        with _timing_cache(library, config, gpus):
            content = builder.build_serialized_network(network, config)
        if content is None:
            failure = library.failure(f"build {onnx}. If memory ran out, lower `batch=`")
            raise _BuildError(str(failure))
    return memoryview(content), f"{library.name} on {gpus}"


def choose_library(flavor: Flavor | None, device: Device | None) -> TensorRt:
    """Return the first TensorRT that can build here. Classic TensorRT needs a GPU for that."""
    libraries = [load_tensorrt(flavor)] if flavor else installed_tensorrts()
    for library in libraries:
        if library.is_rtx and device and device.architecture == _HOPPER:
            # It would build a plan for no GPU at all, which then fails to load.
            raise UnavailableError(
                f"{library.name} does not support the {device.name} (SM {_HOPPER}). Use classic "
                f"TensorRT: run {install_command('tensorrt')}."
            )
        if library.is_rtx or device:
            return library
    raise UnavailableError(
        f"{libraries[0].name} builds only on a GPU, and none can be used here. Build on the "
        "machine that will serve, or use TensorRT-RTX (`trt='rtx'`), which needs no GPU."
    )


def _configure(library: TensorRt, builder: Any, network: Any, options: BuildOptions) -> Any:
    trt = library.api
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        batches = (1, options.opt_batch or options.batch, options.batch)
        profile.set_shape(tensor.name, *([batch, *list(tensor.shape)[1:]] for batch in batches))
    config.add_optimization_profile(profile)
    # TF32 has FP16's mantissa, and an FP32 engine must compute in full precision.
    config.clear_flag(trt.BuilderFlag.TF32)
    if options.workspace:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace << 20)
    if library.is_rtx:
        # An engine that allocates while it runs cannot be captured in a CUDA graph.
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    return config


@contextmanager
def _timing_cache(library: TensorRt, config: Any, gpu: str) -> Iterator[None]:
    """Load and then save classic TensorRT's kernel timings, which take most of a build's time."""
    if library.is_rtx:
        yield
        return
    entry = CacheEntry("tensorrt-timings", (library.name, gpu))
    for stored in (entry.read() or b"", b""):  # A cache from another CUDA or driver is rejected.
        timings = config.create_timing_cache(stored)
        if timings is not None and config.set_timing_cache(timings, False):
            break
    library.pop_errors()
    yield
    entry.write(bytes(timings.serialize()))


def _target(library: TensorRt, config: Any, device: Device | None) -> str:
    """Set which GPUs the engine is built for, and return their description."""
    if device and not (library.is_rtx and device.architecture in _RTX_DEFAULT_ARCHITECTURES):
        if library.is_rtx:
            config.num_compute_capabilities = 1
            config.set_compute_capability(library.api.ComputeCapability.CURRENT, 0)
        return f"{device.name} (SM {device.architecture})"
    return f"Ampere, Ada and Blackwell GPUs (SM {', '.join(map(str, _RTX_DEFAULT_ARCHITECTURES))})"
