"""What a model finds in one image: boxes, or the probability of each class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import list_some
from yolo_deploy.core.extras import require

Array = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The boxes of one image, as parallel arrays with the best score first.

    Index it with a mask, a slice or positions to get some of the boxes.

    Attributes:
        xyxy: The left, top, right and bottom of each box, in the source image's pixels.
        confidence: The score of each box.
        class_id: The class of each box.
        truncated: Whether a limit on the number of boxes was reached, so that weaker ones may be
            missing.
        class_names: The names of all the model's classes.

    Example:
        >>> found = detector("street.jpg")
        >>> found
        <Detections: 2 person, 1 dog>
        >>> found[found.label == "dog"].xyxy
        array([[131.2, 219.7, 311.5, 541.9]], dtype=float32)
    """

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int32]
    truncated: bool = False
    class_names: Sequence[str] = ()

    @property
    def label(self) -> NDArray[np.str_]:
        """The class name of each box."""
        return np.array([_name(self.class_names, i) for i in self.class_id.tolist()], np.str_)

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self,
            xyxy=self.xyxy[rows],
            confidence=self.confidence[rows],
            class_id=self.class_id[rows],
        )

    def __repr__(self) -> str:
        counts = Counter(self.label.tolist()).most_common()
        objects = (
            list_some(
                f"{count} of class {label}" if label.isdecimal() else f"{count} {label}"
                for label, count in counts
            )
            or "no objects"
        )
        return f"<Detections: {objects}{', truncated' if self.truncated else ''}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the boxes as plain values, in the form that `yolo-deploy detect --json` prints.

        Returns:
            A dictionary whose "detections" lists each box's "xyxy", "confidence", "class_id" and
            "label". It also has "truncated" if a limit was reached.
        """
        rows = zip(
            self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), strict=True
        )
        detections = [
            {
                "xyxy": [round(coordinate, 2) for coordinate in box],
                **_scored_class(confidence, class_id, self.class_names),
            }
            for box, confidence, class_id in rows
        ]
        return ({"truncated": True} if self.truncated else {}) | {"detections": detections}

    def to_supervision(self) -> Any:
        """Return the boxes as a `supervision.Detections`, with the labels as its class names.

        Raises:
            YoloDeployError: The supervision package is not installed.
        """
        supervision = require("supervision", "", "Run `pip install supervision`.")
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.astype(int),
            data={"class_name": self.label},
        )


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """A classifier's result for one image.

    Attributes:
        probabilities: The probability of each class.
        class_names: The name of each class.

    Example:
        >>> result = classifier("eagle.jpg")
        >>> result.label, round(result.confidence, 2)
        ('bald eagle', 0.84)
    """

    probabilities: NDArray[np.float32]
    class_names: Sequence[str] = ()

    def top(self, count: int = 5) -> NDArray[np.intp]:
        """Return the likeliest classes, best first."""
        return np.argsort(-self.probabilities, kind="stable")[:count]

    @property
    def class_id(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def confidence(self) -> float:
        return float(self.probabilities.max())

    @property
    def label(self) -> str:
        """The name of the likeliest class."""
        return _name(self.class_names, self.class_id)

    def __repr__(self) -> str:
        best = (f"{row['label']} {row['confidence']:.2f}" for row in self.to_dict(3)["classes"])
        return f"<Classification: {', '.join(best)}>"

    def to_dict(self, count: int = 5) -> dict[str, Any]:
        """Return the likeliest classes in the form that `yolo-deploy classify --json` prints.

        Args:
            count: How many classes to give.

        Returns:
            A dictionary whose "classes" lists each one's "confidence", "class_id" and "label".
        """
        best = self.top(count).tolist()
        scores = self.probabilities[best].tolist()
        pairs = zip(scores, best, strict=True)
        return {"classes": [_scored_class(*pair, self.class_names) for pair in pairs]}


def _name(class_names: Sequence[str], class_id: int) -> str:
    return class_names[class_id] if class_names else str(class_id)


def _scored_class(confidence: float, class_id: int, names: Sequence[str]) -> dict[str, Any]:
    label = _name(names, class_id)
    return {"confidence": round(confidence, 5), "class_id": class_id, "label": label}


def stack_padded(arrays: Sequence[Array], filler: object = 0) -> Array:
    """Stack one array for each image, with `filler` after the rows of the shorter ones."""
    first = arrays[0]
    stack = np.full((len(arrays), max(map(len, arrays)), *first.shape[1:]), filler, first.dtype)
    for target, array in zip(stack, arrays, strict=True):
        target[: len(array)] = array
    return stack


def pairwise_iou(first: Array, second: Array) -> Array:
    """Return the IoU of each box of `first` with each box of `second`, both given as corners."""
    a, b = first[:, None], second[None]
    overlap_size = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = overlap_size.clip(0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    iou: Array = intersection / np.maximum(areas - intersection, 1e-9)
    return iou
