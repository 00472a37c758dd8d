"""Bring a segmentation model's masks to the host as crops, in place of its prototypes."""

import ctypes
import math
from collections.abc import Mapping, Sequence

import numpy as np

from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.parameters import MaskParameters, MaskTarget
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import BOX_OUTPUTS, ModelSpec, Output, task_of
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import MASK_LOGITS, MASK_WINDOWS
from yolo_deploy.tasks.segment import window_margin

_SIZES = "mask_sizes"


class MaskCropper:
    """The kernels of plugins/masks.cu, with their device memory.

    They run in the pipeline's CUDA graph, whose parameters are fixed. What changes between batches,
    such as the pinned memory to write to, is in a table that is uploaded before each one.
    """

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int, prototypes: Output) -> None:
        self.stream, self.spec, self.batch, self.prototypes = stream, spec, batch, prototypes
        self.stride = spec.width // prototypes.shape[-1]
        self.outputs = (
            Output(MASK_WINDOWS, "int32", (spec.rows, 4), per_box=True),
            Output(_SIZES, "int32", (1,)),
        )
        """What the pipeline must download in place of the prototypes."""
        self._starts = stream.allocate(4 * batch * spec.rows)
        self.table_bytes = batch * ctypes.sizeof(MaskTarget)
        self.table = stream.allocate(self.table_bytes)
        stream.fill(self.table, 0, self.table_bytes // 4)  # No box has a mask during the warm-up.

    def enqueue(self, batch: int, addresses: Mapping[str, int]) -> None:
        """Queue the kernels, given the address of each of the model's outputs and of our own."""
        coefficients = task_of(self.spec).extra_channels(self.spec)
        assert coefficients is not None
        inputs = (*BOX_OUTPUTS[:2], coefficients.output, self.prototypes.name)
        params = MaskParameters(
            *(addresses[name] for name in inputs),
            self.table,
            self.spec.rows,
            *self.prototypes.shape,
            self.stride,
            self._starts,
            *(addresses[output.name] for output in self.outputs),
        )
        kernels.enqueue_masks(self.stream.launch, params, batch)


class MaskBuffer:
    """The pinned memory that receives one batch's logits."""

    def __init__(self, cropper: MaskCropper) -> None:
        self._cropper, stream = cropper, cropper.stream
        size = 4 * cropper.batch * math.prod(cropper.prototypes.shape)
        logits, self._address = stream.allocate_pinned(size)
        self._logits = logits.view(np.float32).reshape(cropper.batch, -1)
        self._table = stream.allocate_host_device(cropper.table_bytes, cropper.table)

    def select(self, images: Sequence[Image | DeviceImage], max_det: int | None) -> None:
        """Queue the upload that makes the next run of the kernels write to this buffer."""
        cropper = self._cropper
        targets = (MaskTarget * len(images)).from_address(self._table.host_address)
        for index, image in enumerate(images):
            targets[index] = MaskTarget(
                self._address + index * self._logits.strides[0],
                window_margin(LetterboxTransform.of(image, cropper.spec), cropper.stride),
                max_det or cropper.spec.rows,
            )
        cropper.stream.upload(self._table, ctypes.sizeof(targets))

    def add_logits(self, outputs: dict[str, Array]) -> None:
        """Copy the part that a finished batch used into its downloaded outputs."""
        sizes = outputs.pop(_SIZES).ravel().tolist()
        logits = outputs[MASK_LOGITS] = np.zeros((len(sizes), max(sizes)), np.float32)
        for index, size in enumerate(sizes):
            logits[index, :size] = self._logits[index, :size]
