"""Masks: the instance masks of one image, each kept cropped to its box."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False, repr=False)
class Masks:
    """The masks of one image's objects. Each takes only the memory that its box covers.

    A mask becomes a whole frame when you ask for it: `masks[i]` is one boolean array of the image's
    size, and `np.asarray(masks)` stacks them all.

    Attributes:
        crops: Each mask inside its box, as a boolean array.
        origins: The column and the row of each crop's first pixel in the image.
        image_size: The height and the width of the image.

    Example:
        >>> masks = detector("street.jpg").mask
        >>> masks.crops[0].shape, masks[0].shape, masks.shape
        ((319, 179), (576, 768), (3, 576, 768))
    """

    crops: Sequence[Mask]
    origins: NDArray[np.int32]
    image_size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of masks, and the height and the width of the image."""
        return (len(self), *self.image_size)

    @property
    def area(self) -> NDArray[np.int64]:
        """The number of pixels in each mask."""
        return np.array([np.count_nonzero(crop) for crop in self.crops], np.int64)

    def __len__(self) -> int:
        return len(self.crops)

    def __iter__(self) -> Iterator[Mask]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Mask: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> "Masks": ...

    def __getitem__(self, index: Any) -> "Mask | Masks":
        if isinstance(index, int | np.integer):
            frame = np.zeros(self.image_size, bool)
            frame[self.region(int(index))] = self.crops[int(index)]
            return frame
        if isinstance(index, tuple):
            raise IndexError(
                "index one mask first, as in masks[0][y, x], or use np.asarray(masks)."
            )
        rows = np.arange(len(self))[index]
        return Masks([self.crops[row] for row in rows], self.origins[rows], self.image_size)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        frames = np.zeros(self.shape, dtype or bool)
        for index, crop in enumerate(self.crops):
            frames[index][self.region(index)] = crop
        return frames

    def __repr__(self) -> str:
        return f"<Masks: {len(self)} in a {self.image_size[1]}x{self.image_size[0]} image>"

    def region(self, index: int) -> tuple[slice, slice]:
        """Return the rows and the columns of the image that one crop covers.

        Args:
            index: The position of the mask.

        Example:
            >>> pixels = image[masks.region(0)][masks.crops[0]]
        """
        (left, top), (height, width) = self.origins[index].tolist(), self.crops[index].shape
        return slice(top, top + height), slice(left, left + width)

    def rle(self, index: int) -> dict[str, Any]:
        """Return one mask in COCO's compressed run-length encoding, at the image's size.

        Args:
            index: The position of the mask.

        Example:
            >>> masks.rle(0)
            {'size': [576, 768], 'counts': 'VeZ2i1n?b0_O<E9J5J7I7K5...'}
        """
        from hotcoco import mask as coco_mask

        (height, width), crop = self.image_size, self.crops[index]
        left, top = self.origins[index].tolist()
        # COCO's runs go down each column in turn. The padding ends every run within its column.
        columns = np.pad(crop.T, ((0, 0), (1, 1)))
        column, row = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), len(crop) + 1)
        # A run that ends where the next one starts continues into the next column.
        edges, repeats = np.unique((column + left) * height + row + top, return_counts=True)
        edges = edges[(repeats == 1) & (edges < height * width)]
        runs = np.diff(edges, prepend=0, append=height * width).tolist()
        encoded = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        return {"size": [height, width], "counts": encoded["counts"].decode()}


def shared_pixels(first: Masks, second: Masks) -> NDArray[np.int64]:
    """Return how many pixels each mask shares with the one at the same position of `second`."""
    counts = []
    for a, b, start_a, start_b in zip(
        first.crops, second.crops, first.origins, second.origins, strict=True
    ):
        x, y = (start_b - start_a).tolist()
        a, b = a[max(y, 0) :, max(x, 0) :], b[max(-y, 0) :, max(-x, 0) :]
        height, width = np.minimum(a.shape, b.shape)
        counts.append(np.count_nonzero(a[:height, :width] & b[:height, :width]))
    return np.array(counts, np.int64)
