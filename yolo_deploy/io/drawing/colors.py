"""The color of each class."""

import colorsys

Color = tuple[float, ...]
"""Blue, green and red, each from 0 to 255."""

_GOLDEN_RATIO = 0.618034  # As a step in hue, it gives neighbouring classes distinct colors.


def class_color(class_id: int) -> Color:
    return tuple(255 * part for part in colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.65, 1))
