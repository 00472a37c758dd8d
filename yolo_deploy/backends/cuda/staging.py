"""Pack a batch into pinned memory, with all that the resize kernel needs to read it."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from yolo_deploy.backends.cuda.parameters import Frame
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform, visible_part
from yolo_deploy.io.images.reading import Image

_ALIGNMENT = 64
_MOST_BYTES_A_VALUE = 4  # A view that is sparser than this is gathered, not copied with its gaps.

Bytes = NDArray[np.uint8]


class Staging:
    """One upload: a Frame for each image, then each image's taps and a host image's pixels."""

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int) -> None:
        self._stream, self._spec = stream, spec
        self._frames_bytes = _aligned(ctypes.sizeof(Frame) * batch)
        self.mirror = stream.mirror(self._frames_bytes)

    def fill(self, images: Sequence[Image | DeviceImage]) -> int:
        """Return the number of bytes to upload. The GPU must have finished with the last batch."""
        layouts = [_Layout(visible_part(image, self._spec), self._spec) for image in images]
        size = self._frames_bytes + sum(layout.size for layout in layouts)
        if size > len(self.mirror.host):
            # Allocated first, so that a frame too large for memory leaves a working pipeline. The
            # room to spare keeps images of nearly one size from each growing it again.
            old, self.mirror = self.mirror, self._stream.mirror(size + size // 4)
            self._stream.free(old)
        frames = (Frame * len(images)).from_address(self.mirror.host_address)
        at = self._frames_bytes
        for index, layout in enumerate(layouts):
            frames[index] = layout.write(self.mirror.host[at:], self.mirror.device + at)
            at += layout.size
        return size


class _Layout:
    """How one image is packed. Its bytes keep their order, since the kernel takes any strides."""

    def __init__(self, image: Image | DeviceImage, spec: ModelSpec) -> None:
        self._place = place = LetterboxTransform.of(image, spec)
        self._columns = axis_taps(place.width, place.fitted_width, is_x=True)
        self._rows = axis_taps(place.height, place.fitted_height, is_x=False)
        self._pixels_at = _aligned(len(self._columns.taps) + len(self._rows.taps))
        self._source = image if isinstance(image, DeviceImage) else _Lines(image, self._rows.read)
        self.size = self._pixels_at + (
            _aligned(self._source.size) if isinstance(self._source, _Lines) else 0
        )

    def write(self, target: Bytes, device: int) -> Frame:
        source, rows = self._source, self._rows.taps
        if isinstance(source, DeviceImage):
            pixels = source.address
        else:
            source.copy_to(target[self._pixels_at : self._pixels_at + source.size])
            pixels = device + self._pixels_at + source.origin
            rows = rows if source.sampled is None else self._rows.packed_taps
        taps = self._columns.taps + rows
        target.data[: len(taps)] = taps
        return Frame(pixels, None, device, *source.strides, *self._place[2:])


class _Lines:
    """A host array as lines of adjacent bytes along its outermost axis, each copied whole.

    The lines are rows for BGR, RGB, BGRA and crops of them, columns for a rotated view, and planes
    for a view of [channel, row, column].
    """

    def __init__(self, image: Image, read_rows: NDArray[np.intp]) -> None:
        axis, self.origin, self._bytes = _lines_of(image)
        if self._bytes.size > _MOST_BYTES_A_VALUE * image.size:
            axis, self.origin, self._bytes = _lines_of(image := np.ascontiguousarray(image))
        count, pitch = self._bytes.shape
        # NumPy gathers without a second copy only from an array with no gaps, so a sampled row is
        # taken with the padding that follows it.
        padded = image.strides[0]
        is_worth_sampling = (
            axis == 0 and pitch <= padded and len(read_rows) * padded < count * pitch
        )
        self.sampled = read_rows if is_worth_sampling else None
        if is_worth_sampling:
            count, pitch = len(read_rows), padded
        self.size, self._pitch = count * pitch, pitch
        self.strides = [*image.strides[:axis], pitch, *image.strides[axis + 1 :]]

    def copy_to(self, target: Bytes) -> None:
        source, lines = self._bytes, target.reshape(-1, self._pitch)
        if self.sampled is None:
            lines[...] = source
        elif source.flags.c_contiguous:
            source.take(self.sampled, 0, lines, "clip")  # The default mode copies twice.
        else:
            # The last row may have no padding to read, so it is left out and copied by itself.
            padded = as_strided(source, (len(source) - 1, self._pitch), (self._pitch, 1))
            padded.take(self.sampled, 0, lines, "clip")
            lines[-1, : source.shape[1]] = source[self.sampled[-1]]


def _lines_of(image: Image) -> tuple[int, int, Bytes]:
    """Return the outermost axis, the first value's offset in its line, and the lines' bytes."""
    if image.flags.c_contiguous:
        return 0, 0, image.reshape(len(image), -1)
    reaches = [(side - 1) * step for side, step in zip(image.shape, image.strides, strict=True)]
    axis = max(range(3), key=lambda i: abs(image.strides[i]) if image.shape[i] > 1 else -1)
    reaches[axis] = 0
    lowest = image[tuple(slice(None, None, -1 if reach < 0 else 1) for reach in reaches)]
    shape = (image.shape[axis], 1 + sum(map(abs, reaches)))
    origin = -sum(reach for reach in reaches if reach < 0)
    return axis, origin, as_strided(lowest, shape, (image.strides[axis], 1))


class AxisTaps(NamedTuple):
    taps: bytes
    """The `Taps` of plugins/parameters.h, one for each fitted pixel."""
    read: NDArray[np.intp]
    """The source positions that have any weight, in order."""
    packed_taps: bytes
    """The same taps, for a source that holds only those positions."""


@lru_cache(1024)
def axis_taps(size: int, fitted: int, is_x: bool) -> AxisTaps:
    """OpenCV's bilinear weights, bit for bit. cpp/src/fitting.cpp has the twin of this."""
    # OpenCV inverts the scale that it is given, which can differ in the last bit.
    position = ((np.arange(fitted) + 0.5) * (1 / (fitted / size)) - 0.5).astype(np.float32)
    before = np.floor(position)
    fraction = position - before
    if is_x:  # Past an edge, it puts all the weight on one column, but blends a row with itself.
        fraction[(before < 0) | (before >= size - 1)] = 0
    weights = np.rint(np.column_stack([1 - fraction, fraction]) * 2048)
    neighbours = np.column_stack([before, before + 1]).clip(0, size - 1).astype(np.intp)
    # A neighbour with no weight need not be read, which at a scale of 3 halves the rows again.
    neighbours = np.where(weights == 0, neighbours[:, ::-1], neighbours)
    read = np.unique(neighbours)
    taps, packed = (
        np.hstack([positions, weights]).astype(np.int32).tobytes()
        for positions in (neighbours, read.searchsorted(neighbours))
    )
    return AxisTaps(taps, read, packed)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
