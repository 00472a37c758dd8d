"""Measure what a network does to its pixels before its first convolution.

A network that normalizes its own input must not have it normalized for it as well. The scaling is
measured on images of one color, so it does not matter which operators or modules apply it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.results import Array

# This is about the square root of 255, so it separates the ranges 0 to 1 and 0 to 255.
_RANGE_BOUNDARY = 16


@dataclass(frozen=True)
class InputScaling:
    """The first convolution reads (pixel - mean) * gain. Both are the median over the channels."""

    mean: float = 0
    gain: float = 1
    swaps_colors: bool = False
    """Whether the network reverses the order of the channels, as from BGR to RGB."""

    @property
    def changes_values(self) -> bool:
        return self.mean != 0 or self.gain != 1

    @property
    def white(self) -> int | None:
        """The value of a white pixel that this scaling was made for, or None if that is unclear."""
        if self.mean > _RANGE_BOUNDARY or self.gain < 1 / _RANGE_BOUNDARY:
            return 255
        if 0 < self.mean < 1 or self.gain > _RANGE_BOUNDARY:
            return 1
        return None

    def __str__(self) -> str:
        if self.gain < 1:
            factor = f"divides its input by {1 / self.gain:.3g}"
        else:
            factor = f"multiplies its input by {self.gain:.3g}"
        if self.gain == 1:
            return f"subtracts {self.mean:.3g} from its input"
        return f"{factor} after subtracting {self.mean:.3g}" if self.mean else factor


def measure_scaling(
    first_input: Callable[[Array], Array | None], shape: tuple[int, int, int]
) -> InputScaling:
    """Measure the scaling of a network whose images have this shape, as channels, height and width.

    `first_input` takes a batch of one image, and returns what the first convolution reads of it.
    """
    centres = []
    for color in (np.zeros(shape[0]), *np.eye(shape[0])):
        conv_input = first_input(
            np.broadcast_to(color[:, None, None], (1, *shape)).astype(np.float32)
        )
        if conv_input is None or conv_input.ndim != 4:
            return InputScaling()
        centres.append(
            conv_input[0, :, conv_input.shape[2] // 2, conv_input.shape[3] // 2].astype(float)
        )
    black, *primaries = centres
    responses = np.abs(np.array(primaries) - black).T
    # Skip channels that do not depend on the pixels, such as added coordinate channels.
    depends_on_pixels = responses.sum(1) > 0
    if not (depends_on_pixels.any() and np.isfinite(responses).all()):
        return InputScaling()
    responses, gains = responses[depends_on_pixels], responses[depends_on_pixels].sum(1)
    mean, gain = float(np.median(-black[depends_on_pixels] / gains)), float(np.median(gains))
    swaps_colors = responses[[0, -1]].argmax(1).tolist() == [2, 0]
    return InputScaling(round(mean, 4), 1 if abs(gain - 1) < 1e-3 else gain, swaps_colors)
