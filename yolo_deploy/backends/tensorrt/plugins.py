"""The TensorRT plugins YoloDecode and YoloNms, written in Python.

They pass their tensors to backends/cuda/kernels.py. The C++ plugins in plugins/ have the same names
and fields, so an engine that was built with either kind runs with the other.
"""

from dataclasses import asdict
from functools import cache, partial
from typing import Any

from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.device import current_device, first_device
from yolo_deploy.backends.tensorrt.fields import from_fields, to_fields
from yolo_deploy.backends.tensorrt.library import (
    Flavor,
    TensorRt,
    installed_tensorrts,
    load_tensorrt,
)
from yolo_deploy.core.errors import YoloDeployError

VERSION = "1"
DECODE, NMS = "YoloDecode", "YoloNms"


def register_plugins(trt: Flavor | None = None) -> None:
    """Register the plugins, so that TensorRT's own Python API can deserialize our engines.

    Args:
        trt: The TensorRT to register them with, "classic" or "rtx". By default they are registered
            with each one that is installed.

    Raises:
        YoloDeployError: TensorRT is not installed, or the kernels cannot be compiled for the GPU.

    Example:
        >>> yd.register_plugins()
        >>> runtime = tensorrt.Runtime(tensorrt.Logger())
        >>> engine = runtime.deserialize_cuda_engine(Path("yolov4.engine").read_bytes())
    """
    if device := first_device():
        device.load_kernels()
    for library in [load_tensorrt(trt)] if trt else installed_tensorrts():
        register_plugins_with(library)


@cache
def register_plugins_with(library: TensorRt) -> dict[str, Any]:
    """Register the plugins' creators with one TensorRT, and return them by name.

    The cache keeps them alive, because the registry does not own them.
    """
    creators = _creators(library)
    for creator in creators:
        # False means that a plugin library has already registered the name, which works too.
        library.api.get_plugin_registry().register_creator(creator, "")
    return {creator.name: creator for creator in creators}


def _creators(library: TensorRt) -> list[Any]:
    """Return both plugin creators, defined here because each TensorRT has its own base classes."""
    trt = library.api
    bases = (trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime)

    class Plugin(*bases):  # type: ignore[misc]
        """The base of both plugins, whose outputs are those of `kernels.output_layouts`."""

        def __init__(self, settings: Any) -> None:
            for base in bases:
                base.__init__(self)
            self.plugin_name, self.plugin_version, self.plugin_namespace = self.NAME, VERSION, ""
            self.settings = settings
            self.layouts = kernels.output_layouts(
                self.rows(), bool(settings.indices[0]), settings.box_values
            )
            self.output_types = [getattr(trt, dtype) for dtype, _ in self.layouts]
            self.num_outputs = len(self.layouts)
            self.stored_fields = to_fields(trt, self.SETTINGS, asdict(settings))

        def get_capability_interface(self, _: Any) -> "Plugin":
            return self

        def clone(self) -> "Plugin":
            return type(self)(self.settings)

        def attach_to_context(self, _: Any) -> "Plugin":
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return self.stored_fields[0]

        def get_output_data_types(self, _: Any) -> list[Any]:
            return self.output_types

        def get_output_shapes(self, inputs: Any, _: Any, builder: Any) -> list[Any]:
            shapes = []
            for _, dims in self.layouts:
                shape = trt.DimsExprs(1 + len(dims))
                for axis, dim in enumerate([inputs[0][0], *map(builder.constant, dims)]):
                    shape[axis] = dim
                shapes.append(shape)
            return shapes

        def supports_format_combination(self, position: int, tensors: Any, inputs: int) -> bool:
            allowed = [*self.input_types(inputs), *([dtype] for dtype in self.output_types)]
            tensor = tensors[position].desc
            return tensor.format == trt.TensorFormat.LINEAR and tensor.type in allowed[position]

        def configure_plugin(self, *_: Any) -> None:
            """Nothing is kept between calls; enqueue reads the batch from its descriptors."""

        on_shape_change = set_tactic = configure_plugin

        def enqueue(
            self, tensors: Any, _: Any, inputs: Any, outputs: Any, workspace: int, stream: int
        ) -> None:
            try:
                launch = partial(current_device().launch, stream)
                self.run(launch, tensors, inputs, outputs, workspace)
            except YoloDeployError as error:  # The bindings reduce it to a status code.
                library.logger.log(trt.ILogger.ERROR, f"{self.NAME} failed: {error}")
                raise

    class Decode(Plugin):
        NAME, SETTINGS = DECODE, kernels.DecodeSettings

        def rows(self) -> int:
            return int(self.settings.candidates[0])

        def input_types(self, count: int) -> list[list[Any]]:
            return [[trt.float32, trt.float16]] * (count - 1) + [[trt.float32]]

        def get_workspace_size(self, inputs: Any, _: Any) -> int:
            return kernels.decode_workspace_bytes(inputs[0].max[0])

        def run(self, launch: Any, tensors: Any, inputs: Any, outputs: Any, workspace: int) -> None:
            *addresses, confidence = inputs
            heads = [
                (address, tensors[i].type == trt.float16) for i, address in enumerate(addresses)
            ]
            batch = tensors[0].dims[0]
            kernels.enqueue_decode(
                launch, self.settings, batch, heads, confidence, workspace, outputs
            )

    class Nms(Plugin):
        NAME, SETTINGS = NMS, kernels.NmsSettings

        def rows(self) -> int:
            return int(self.settings.max_detections[0])

        def get_workspace_size(self, inputs: Any, _: Any) -> int:
            return int(self.settings.workspace_bytes(inputs[1].max[0], inputs[1].max[1]))

        def input_types(self, _: int) -> list[list[Any]]:
            return [[dtype] for dtype in (*self.output_types, trt.float32, trt.float32)]

        def run(self, launch: Any, tensors: Any, inputs: Any, outputs: Any, workspace: int) -> None:
            batch, rows = tensors[1].dims[0], tensors[1].dims[1]
            kernels.enqueue_nms(launch, self.settings, batch, rows, inputs, outputs, workspace)

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc, name-defined]
        def __init__(self, plugin: Any) -> None:
            super().__init__()
            self.name, self.plugin_version, self.plugin_namespace = plugin.NAME, VERSION, ""
            self.plugin, self.empty_fields = plugin, to_fields(trt, plugin.SETTINGS, {})
            self.field_names = self.empty_fields[0]

        def create_plugin(self, _: str, given: Any, __: Any) -> Any:
            return self.plugin(from_fields(trt, self.plugin.SETTINGS, given))

    return [Creator(Decode), Creator(Nms)]
