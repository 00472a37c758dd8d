"""The "antialiased-crop" fit, which gives the pixels that Ultralytics' classifiers were trained on.

They come from Pillow's bilinear filter, which widens as it shrinks an image, where OpenCV's reads
four pixels whatever the scale.
"""

import numpy as np
import PIL.Image

from yolo_deploy.io.images.reading import Image

_MAX_ASPECT_RATIO = 16


def antialiased_crop(image: Image, width: int, height: int) -> Image:
    """Resize an image's short side to a square input, and keep its centre.

    An input that is not square gets the whole image, stretched, as it does in Ultralytics.
    """
    source, bilinear = PIL.Image.fromarray(image), PIL.Image.Resampling.BILINEAR
    if width != height:
        return np.array(source.resize((width, height), bilinear))
    # The long side is truncated and a margin's half is rounded to even, as torchvision does.
    columns, rows = (width * side // min(source.size) for side in source.size)
    left, top = round((columns - width) / 2), round((rows - height) / 2)
    window = (left, top, left + width, top + height)
    if max(columns, rows) <= _MAX_ASPECT_RATIO * width:
        return np.array(source.resize((columns, rows), bilinear).crop(window))
    # A thin strip could grow to gigabytes. Resizing only its window differs just by rounding.
    x0, x1 = (x * source.width / columns for x in window[::2])
    y0, y1 = (y * source.height / rows for y in window[1::2])
    return np.array(source.resize((width, height), bilinear, (x0, y0, x1, y1)))
