"""Where an image lies in the network's input: the way in for pixels, and the way out for boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.media.images import Image
from yolo_deploy.spec import ModelSpec


class Placement(NamedTuple):
    width: int
    height: int
    left: int
    top: int
    fitted_width: int
    fitted_height: int

    @classmethod
    def of(cls, image: Image, spec: ModelSpec) -> "Placement":
        height, width = image.shape[:2]
        fitted = (spec.width, spec.height)
        if spec.fit == "letterbox":
            if spec.width * height < spec.height * width:
                fitted = (spec.width, max(height * spec.width // width, 1))
            else:
                fitted = (max(width * spec.height // height, 1), spec.height)
        left, top = (spec.width - fitted[0]) // 2, (spec.height - fitted[1]) // 2
        return cls(width, height, left, top, *fitted)

    def to_source(self, xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        """Input pixels -> source pixels, clipped to the image."""
        scale = (self.width / self.fitted_width, self.height / self.fitted_height)
        corners = (xyxy.reshape(-1, 2) - (self.left, self.top)) * scale
        clipped = np.minimum(np.maximum(corners, 0), (self.width, self.height))
        return clipped.reshape(-1, 4).astype(np.float32)


def network_input(images: Sequence[Image], spec: ModelSpec) -> NDArray[np.float32]:
    """The CPU's twin of plugins/resize.cu."""
    batch = np.empty((len(images), spec.channels, spec.height, spec.width), np.float32)
    for image, canvas in zip(images, batch, strict=True):
        place = Placement.of(image, spec)
        fitted = cv2.resize(image, (place.fitted_width, place.fitted_height))
        gray = spec.color == "gray"
        planes = [cv2.cvtColor(fitted, cv2.COLOR_BGR2GRAY)] if gray else cv2.split(fitted)[::-1]
        if spec.fit == "letterbox":
            canvas.fill(spec.pad_value)
        rows = slice(place.top, place.top + place.fitted_height)
        columns = slice(place.left, place.left + place.fitted_width)
        for plane, target in zip(planes, canvas[:, rows, columns], strict=True):
            np.multiply(plane, np.float32(spec.pixel_scale), out=target)
    return batch
