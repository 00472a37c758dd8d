"""Pack a batch of images into pinned memory, so that one copy uploads it for the resize kernel.

As in other resampling code, the taps of an output pixel are the two source positions that it is
interpolated from, with their weights.
"""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from yolo_deploy.backends.cuda.parameters import ResizeSource
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform, center_crop_if_needed
from yolo_deploy.io.images.reading import Image

_ALIGNMENT = 64
# A view whose gaps make it this many times its own size is made contiguous before it is copied.
_MAX_SIZE_WITH_GAPS = 4
# Resizing to one byte takes a thread about as long as copying and uploading this many.
_RESIZE_COST = 12
_USEFUL_THREADS = 4
_SMALLEST_HOST_RESIZE = 2_500_000  # Below this many bytes, waking OpenCV's threads takes longer.

Bytes = NDArray[np.uint8]


class Staging:
    """The staging buffer for one batch.

    It starts with a structure for each image that tells the resize kernel where that image is. Then
    come each image's taps and, unless the image is already on the GPU, its pixels.
    """

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int) -> None:
        self._stream, self._spec = stream, spec
        self._frames_bytes = _aligned(ctypes.sizeof(ResizeSource) * batch)
        self.buffer = stream.allocate_host_device(self._frames_bytes)

    def fill(self, images: Sequence[Image | DeviceImage]) -> int:
        """Pack the images, and return the number of bytes to upload.

        The GPU must have finished with the previous batch.
        """
        if self._spec.fit == "antialiased-crop":  # Only Pillow has this filter.
            images = [self._on_the_host(image) for image in images]
        packed_images = [
            _PackedImage(center_crop_if_needed(image, self._spec), self._spec) for image in images
        ]
        size = self._frames_bytes + sum(packed.size for packed in packed_images)
        if size > len(self.buffer.host):
            # The new buffer comes first, so that running out of memory leaves a working pipeline.
            # It has room to spare, so that a slightly larger image does not make it grow again.
            old, self.buffer = self.buffer, self._stream.allocate_host_device(size + size // 4)
            self._stream.free(old)
        frames = (ResizeSource * len(images)).from_address(self.buffer.host_address)
        offset = self._frames_bytes
        for index, packed in enumerate(packed_images):
            frames[index] = packed.write(self.buffer.host[offset:], self.buffer.device + offset)
            offset += packed.size
        return size

    def _on_the_host(self, image: Image | DeviceImage) -> Image:
        if not isinstance(image, DeviceImage):
            return image
        spans = [(side - 1) * step for side, step in zip(image.shape, image.strides, strict=True)]
        before = -sum(span for span in spans if span < 0)
        self._stream.require_readable(image.address)
        self._stream.wait_for(image.stream)
        content = self._stream.read(image.address - before, 1 + sum(map(abs, spans)))
        return np.ascontiguousarray(as_strided(content[before:], image.shape, image.strides))


class _PackedImage:
    """One image's part of the buffer. Its bytes keep their order: the kernel takes any strides."""

    def __init__(self, image: Image | DeviceImage, spec: ModelSpec) -> None:
        transform = LetterboxTransform.of(image, spec)
        if not isinstance(image, DeviceImage) and _is_faster_on_the_host(image, transform):
            image = _resize_on_the_host(image, transform)
            transform = transform._replace(width=image.shape[1], height=image.shape[0])
        self._transform = transform
        self._columns = axis_taps(transform.width, transform.resized_width, is_x=True)
        self._rows = axis_taps(transform.height, transform.resized_height, is_x=False)
        self._pixels_offset = _aligned(len(self._columns.taps) + len(self._rows.taps))
        self._source = (
            image
            if isinstance(image, DeviceImage)
            else _HostPixels(image, self._rows.used_positions)
        )
        self.size = self._pixels_offset + (
            _aligned(self._source.size) if isinstance(self._source, _HostPixels) else 0
        )

    def write(self, target: Bytes, device: int) -> ResizeSource:
        """Write the taps and pixels to `target`, which will be uploaded to the address `device`."""
        source, rows = self._source, self._rows.taps
        if isinstance(source, DeviceImage):
            pixels = source.address
        else:
            source.copy_to(target[self._pixels_offset : self._pixels_offset + source.size])
            pixels = device + self._pixels_offset + source.origin
            rows = rows if source.selected_rows is None else self._rows.packed_taps
        taps = self._columns.taps + rows
        target.data[: len(taps)] = taps
        return ResizeSource(pixels, None, device, *source.strides, *self._transform[2:])


def _is_faster_on_the_host(image: Image, transform: LetterboxTransform) -> bool:
    """Return whether OpenCV would resize the image in less time than it takes to copy it.

    One thread copies, and OpenCV uses several, so this holds for a frame that is much larger than
    the network's input. Either way the network gets the same pixels.
    """
    rows = axis_taps(transform.height, transform.resized_height, is_x=False).used_positions
    copied = 3 * transform.width * len(rows)
    resized = 3 * transform.resized_width * transform.resized_height
    if copied < _SMALLEST_HOST_RESIZE:
        return False
    # OpenCV would first copy an image of any other layout.
    is_packed = image.strides[0] > 0 and image.strides[1:] in ((3, 1), (3, -1))
    threads = min(cv2.getNumThreads(), _USEFUL_THREADS)
    return is_packed and copied * threads > _RESIZE_COST * resized


def _resize_on_the_host(image: Image, transform: LetterboxTransform) -> Image:
    """Resize a BGR image, or a BGR view of an RGB one, and keep its order of bytes."""
    step = image.strides[2]
    size = (transform.resized_width, transform.resized_height)
    return cast(Image, cv2.resize(image[..., ::step], size)[..., ::step])


class _HostPixels:
    """The pixels of a NumPy image, viewed as lines of adjacent bytes that are quick to copy.

    The lines are rows for BGR, RGB, BGRA and crops of them, columns for a rotated view, and planes
    for a view of [channel, row, column]. If the resize reads only some rows, only those are copied.
    """

    def __init__(self, image: Image, used_rows: NDArray[np.intp]) -> None:
        axis, self.origin, self._bytes = _as_byte_lines(image)
        if self._bytes.size > _MAX_SIZE_WITH_GAPS * image.size:
            axis, self.origin, self._bytes = _as_byte_lines(image := np.ascontiguousarray(image))
        count, pitch = self._bytes.shape
        # NumPy gathers without a second copy only from an array with no gaps, so a selected row is
        # taken with the padding that follows it.
        padded = image.strides[0]
        selecting_is_smaller = (
            axis == 0 and pitch <= padded and len(used_rows) * padded < count * pitch
        )
        self.selected_rows = used_rows if selecting_is_smaller else None
        if selecting_is_smaller:
            count, pitch = len(used_rows), padded
        self.size, self._pitch = count * pitch, pitch
        self.strides = [*image.strides[:axis], pitch, *image.strides[axis + 1 :]]

    def copy_to(self, target: Bytes) -> None:
        source, lines = self._bytes, target.reshape(-1, self._pitch)
        if self.selected_rows is None:
            lines[...] = source
        elif source.flags.c_contiguous:
            source.take(self.selected_rows, 0, lines, "clip")  # The default mode copies twice.
        else:
            # The last row may have no padding to read, so it is left out and copied by itself.
            padded = as_strided(source, (len(source) - 1, self._pitch), (self._pitch, 1))
            padded.take(self.selected_rows, 0, lines, "clip")
            lines[-1, : source.shape[1]] = source[self.selected_rows[-1]]


def _as_byte_lines(image: Image) -> tuple[int, int, Bytes]:
    """Return the outermost axis, the first value's offset in its line, and the lines' bytes."""
    if image.flags.c_contiguous:
        return 0, 0, image.reshape(len(image), -1)
    spans = [(side - 1) * step for side, step in zip(image.shape, image.strides, strict=True)]
    axis = max(range(3), key=lambda i: abs(image.strides[i]) if image.shape[i] > 1 else -1)
    spans[axis] = 0
    lowest = image[tuple(slice(None, None, -1 if span < 0 else 1) for span in spans)]
    shape = (image.shape[axis], 1 + sum(map(abs, spans)))
    origin = -sum(span for span in spans if span < 0)
    return axis, origin, as_strided(lowest, shape, (image.strides[axis], 1))


class AxisTaps(NamedTuple):
    taps: bytes
    """The `Taps` of plugins/parameters.h, one for each pixel of the resized axis."""
    used_positions: NDArray[np.intp]
    """The source positions that have any weight, in order."""
    packed_taps: bytes
    """The same taps, for a source that holds only those positions."""


@lru_cache(1024)
def axis_taps(size: int, resized: int, is_x: bool) -> AxisTaps:
    """Return OpenCV's bilinear taps for one axis, bit for bit. The C++ library does the same."""
    # OpenCV inverts the scale that it is given, which can differ in the last bit.
    position = ((np.arange(resized) + 0.5) * (1 / (resized / size)) - 0.5).astype(np.float32)
    before = np.floor(position)
    fraction = position - before
    if is_x:  # Past an edge, it puts all the weight on one column, but blends a row with itself.
        fraction[(before < 0) | (before >= size - 1)] = 0
    weights = np.rint(np.column_stack([1 - fraction, fraction]) * 2048)
    neighbours = np.column_stack([before, before + 1]).clip(0, size - 1).astype(np.intp)
    # A neighbour with no weight need not be read, which at a scale of 3 halves the rows again.
    neighbours = np.where(weights == 0, neighbours[:, ::-1], neighbours)
    used = np.unique(neighbours)
    taps, packed = (
        np.hstack([positions, weights]).astype(np.int32).tobytes()
        for positions in (neighbours, used.searchsorted(neighbours))
    )
    return AxisTaps(taps, used, packed)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
