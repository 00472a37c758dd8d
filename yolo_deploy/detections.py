"""The boxes found in one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. Index with a mask, a slice or positions."""

    xyxy: NDArray[np.float32]
    """Left, top, right and bottom in the source image's pixels."""
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(self.xyxy[rows], self.confidence[rows], self.class_id[rows])
