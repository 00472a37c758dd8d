"""What Detector and Classifier need from whatever runs the network."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, Thresholds
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.reading import Image

Outputs = Sequence[NDArray[Any]]
"""A batch's four detection outputs, or its probabilities, in memory that the caller owns."""


class Stages(NamedTuple):
    prepare: Callable[[], object]
    network: Callable[[], object]
    decode_nms: Callable[[], object] | None
    """None for a classifier, and where they cannot be run apart from the network."""


class Runner(ABC):
    name: str
    version: str
    device: str
    spec: ModelSpec
    batch: int
    """The most images that one call takes."""
    gpu: str | None = None
    fixed_thresholds = False
    has_16_bit_floats = False
    """On a CPU. Without them, FP16 has its rounding and not its speed."""

    @abstractmethod
    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        """Safe to call from several threads."""

    def submit(
        self, images: Sequence[Image | DeviceImage], thresholds: Thresholds
    ) -> Callable[[], Outputs]:
        """Start a batch, and return a function that waits for its results.

        A GPU back end returns while the batch runs, so that the caller can prepare the next one.
        """
        if any(isinstance(image, DeviceImage) for image in images):
            raise YoloDeployError(
                'the image is on a GPU, and the model on the CPU. Open it with device="cuda".'
            )
        tables = self.infer(cast(Sequence[Image], images), thresholds)
        return lambda: tables

    @abstractmethod
    def stages(self, images: Sequence[Image]) -> Stages:
        """For timing: each stage alone on these images, with its input ready in memory."""

    def close(self) -> None:  # noqa: B027
        """Release what the garbage collector should not be left to."""


def gpu_ordinal(device: str | int) -> int | None:
    match = re.fullmatch(r"cpu|(?:cuda:)?(\d{1,4})|cuda", str(device))
    if not match:
        raise YoloDeployError(f"device must be cpu, cuda or cuda:N, not {device!r}.")
    return None if device == "cpu" else int(match[1] or 0)
