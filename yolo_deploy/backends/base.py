"""The interfaces of a back end: Backend opens a model, and the Runner that it returns runs it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import (
    INPUT,
    ModelSpec,
    Precision,
    Thresholds,
    check_batch,
    check_max_det,
)
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.reading import Image

if TYPE_CHECKING:
    from yolo_deploy.backends.common.diagnostics import SampleModel

Outputs = Mapping[str, Array]
"""A batch's outputs, by the names in `ModelSpec.outputs`, in memory that the caller owns."""
ModelFormat = Literal["onnx", "engine", "source"]
"""An exported ONNX file, a TensorRT engine, or a model that has not been exported."""
Check = Callable[[], str]
"""One check of `doctor`. It returns the version of what it tested, or raises an error."""

DEVICE_NAMES = {"cpu": "the CPU", "cuda": "a GPU"}
MAX_THREADS = 1024
MORE_BOXES_HINT = "For more, raise `max_det=` as you open an ONNX file or build an engine."


@dataclass(frozen=True)
class RunOptions:
    """How to run a model. An option that is None is left to the back end."""

    backend: str | None = None
    device: str | int | None = None
    batch: int | None = None
    threads: int | None = None
    max_det: int | None = None
    """The number of detections per image that the outputs must have room for."""
    trust_engine: bool = False
    """Whether an engine may run the plugin library that is embedded in it."""
    source: SourceOptions = field(default_factory=SourceOptions)
    """The weights and class names of a model that has not been exported."""
    precision: Precision = "fp32"
    """The precision for a model that has not been exported. An exported file has its own."""

    def __post_init__(self) -> None:
        if self.batch is not None:
            check_batch(self.batch)
        check_max_det(self.max_det)
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise YoloDeployError(
                f"`threads=` must be between 1 and {MAX_THREADS:,}, not {self.threads}."
            )

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that `device` names, or None for the CPU."""
        return None if self.device is None else gpu_ordinal(self.device)


class Backend(ABC):
    """A runtime that can run our models. `detect`, `bench`, `verify` and `doctor` all use it.

    A subclass needs only `name` and `open`. Every back end is imported when one is chosen, so it
    imports its runtime only in its methods.
    """

    name: str
    devices: tuple[str, ...] = ("cpu",)
    """Which of "cpu" and "cuda" it runs on. The first is its default."""
    precisions: tuple[Precision, ...] = ("fp32", "fp16", "int8")
    formats: tuple[ModelFormat, ...] = ("onnx",)
    priority = 100
    """The default back end has the lowest number among those that accept the model's format."""

    def require(self, options: RunOptions) -> None:  # noqa: B027
        """Raise UnavailableError, with the remedy, if it cannot run on `options.device` here."""

    @abstractmethod
    def open(self, model: Any, options: RunOptions) -> "Runner":
        """Load a model in one of `formats`. A file is given as a Path."""

    def compile(self, onnx: Path, folder: Path, options: RunOptions) -> Path:
        """Return the file to deploy: `onnx` itself, or a compiled one written to `folder`."""
        return onnx

    def benchmark_devices(self, has_gpu: bool) -> Sequence[str]:
        """Return the devices on which `bench` tries it when none is named."""
        return [device for device in self.devices if has_gpu or device == self.devices[0]]

    def checks(self, device: str, sample: "SampleModel") -> Mapping[str, Check]:
        """Return the checks that `doctor` runs for one of its `devices`, keyed by title."""
        return {f"{self.name} on {DEVICE_NAMES[device]}": partial(self.check, device, sample)}

    def check(self, device: str, sample: "SampleModel") -> str:
        """Run the sample model, and raise an error unless ONNX Runtime on the CPU agrees."""
        from yolo_deploy.backends.common.diagnostics import compare_with_cpu

        options = RunOptions(self.name, device, len(sample.images), precision="fp16")
        self.require(options)
        model = sample.onnx if "onnx" in self.formats else sample.checkpoint
        return compare_with_cpu(self.open(model, options), sample)


class Stages(NamedTuple):
    """Functions that each run one stage of inference alone, so that it can be timed."""

    prepare: Callable[[], object]
    network: Callable[[], object]
    decode_nms: Callable[[], object] | None
    """This is None if the model has no post-processing, or if it cannot run by itself."""


class Probes(NamedTuple):
    """Functions that show what a network computes for one preprocessed image.

    `verify` uses them to locate a disagreement, and leaves out the step of any that is None.
    """

    heads: Callable[[Array], list[Array]] | None = None
    """Returns the network's raw outputs, before any post-processing."""
    layers: Callable[[Array], dict[str, Array]] | None = None
    """Returns each convolution's output, in order, by the name of its ONNX node."""
    layers_are_slow: bool = False
    """Whether `layers` takes so long that it is worth calling only after a disagreement."""


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model."""

    name: str
    dtype: str
    shape: list[int | str]
    """The length of each axis, or a description of one that varies."""
    optional: bool = False


class Runner(ABC):
    """A model that a back end has opened.

    A subclass sets `name`, `version`, `spec` and `batch`, and defines `infer`. A runtime that only
    runs the network can use ReferenceRunner instead, which adds pre- and post-processing.
    """

    name: str
    """The name of its back end."""
    version: str
    """The name and version of its runtime, as in "OpenVINO 2025.3"."""
    device = "cpu"
    spec: ModelSpec
    batch: int
    """The maximum batch size."""
    gpu: str | None = None
    """The name of its GPU, if it runs on one."""
    fixed_thresholds = False
    """Whether the thresholds are constants in the model, so that a caller cannot change them."""

    @property
    def emulates_precision(self) -> bool:
        """Whether it only simulates the model's precision, and so gains no speed from it."""
        return self.spec.precision == ("int8" if self.gpu else "fp16")

    def check_thresholds(self, thresholds: Thresholds) -> None:
        """Raise YoloDeployError for a threshold or a `max_det` that this runner would ignore."""
        self.spec.check_thresholds(thresholds)
        defaults = self.spec.thresholds
        if self.fixed_thresholds and thresholds.as_inputs() != defaults.as_inputs():
            raise YoloDeployError(
                f"this engine's thresholds are fixed at confidence {defaults.confidence} and IoU "
                f"{defaults.iou}. To change them, build it with `fixed_thresholds=False`."
            )
        if (thresholds.max_det or 0) > self.spec.max_boxes:
            raise YoloDeployError(
                f"`max_det=` is {thresholds.max_det:,}, and this model's outputs hold "
                f"{self.spec.max_boxes:,} boxes. {MORE_BOXES_HINT}"
            )

    @abstractmethod
    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        """Run a batch of BGR images. Several threads may call this at once."""

    def submit(
        self, images: Sequence[Image | DeviceImage], thresholds: Thresholds
    ) -> Callable[[], Outputs]:
        """Start a batch, and return a function that waits for its outputs.

        A GPU back end returns while the batch runs, so that the caller can prepare the next one.
        """
        if any(isinstance(image, DeviceImage) for image in images):
            raise YoloDeployError(
                "the image is on a GPU, and the model on the CPU. Open it with `device='cuda'`."
            )
        outputs = self.infer(cast(Sequence[Image], images), thresholds)
        return lambda: outputs

    def stages(self, images: Sequence[Image]) -> Stages:
        """Return each stage for these images, with its input ready in memory.

        Unless a subclass separates the stages, all of the work counts as the network's.
        """
        return Stages(lambda: None, partial(self.infer, images, self.spec.thresholds), None)

    def probes(self, onnx: Path | None) -> Probes:
        """Return the functions through which `verify` reads the network's intermediate outputs.

        `onnx` is an exported file of the same model, if there is one. A runner whose own file
        hides its layers, as an engine does, can compute them from that.
        """
        return Probes()

    def tensors(self) -> tuple[list[TensorInfo], list[TensorInfo]]:
        """Return the model's inputs and outputs, which `inspect` shows for an engine."""
        spec, batch = self.spec, f"1..{self.batch}"
        inputs = [TensorInfo(INPUT, "float32", [batch, spec.channels, spec.height, spec.width])]
        return inputs, [
            TensorInfo(out.name, out.dtype, [batch, *out.shape]) for out in spec.outputs
        ]

    def close(self) -> None:  # noqa: B027
        """Release the threads and GPU memory that it holds."""


def gpu_ordinal(device: str | int) -> int | None:
    """Return the number of the GPU that a device names, or None for the CPU."""
    match = re.fullmatch(r"cpu|(?:cuda:)?(\d{1,4})|cuda", str(device))
    if not match:
        raise YoloDeployError(f"`device=` must be cpu, cuda or cuda:N, not {device!r}.")
    return None if str(device) == "cpu" else int(match[1] or 0)
