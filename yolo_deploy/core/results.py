"""What a model finds in one image: boxes, or the probability of each class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import list_some
from yolo_deploy.core.extras import require
from yolo_deploy.core.masks import Masks

Array = NDArray[Any]

VISIBLE_KEYPOINT_SCORE = 0.5
"""A keypoint that scores less is neither drawn nor counted in the table of `detect`."""

_PER_BOX_FIELDS = ("xyxy", "confidence", "class_id", "mask", "keypoints", "xywhr")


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
        mask: A segmentation model's `Masks`, and otherwise None.
        keypoints: A pose model's keypoints as [box, keypoint, 3]: x, y and a score, which is 1 if
            the model predicts none.
        xywhr: An oriented-box model's rotated boxes: the centre, the width, the height and the
            clockwise angle in radians. `xyxy` is then the upright box around each.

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
    mask: Masks | None = None
    keypoints: NDArray[np.float32] | None = None
    xywhr: NDArray[np.float32] | None = None

    @property
    def label(self) -> NDArray[np.str_]:
        """The class name of each box."""
        return np.array([_name(self.class_names, i) for i in self.class_id.tolist()], np.str_)

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        fields = {name: getattr(self, name) for name in _PER_BOX_FIELDS}
        return replace(self, **{name: x[rows] for name, x in fields.items() if x is not None})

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
            "label", and its "mask", "keypoints" or "xywhr" if it has any. A mask is in COCO's
            compressed run-length encoding. There is also "truncated" if a limit was reached.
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
        for index, detection in enumerate(detections):
            if self.mask is not None:
                detection["mask"] = self.mask.rle(index)
            if self.keypoints is not None:
                detection["keypoints"] = [*map(_rounded, self.keypoints[index].tolist())]
            if self.xywhr is not None:
                detection["xywhr"] = _rounded(self.xywhr[index].tolist())
        return ({"truncated": True} if self.truncated else {}) | {"detections": detections}

    def to_supervision(self) -> Any:
        """Return the boxes as a `supervision.Detections`, with the labels as its class names.

        Masks become whole frames, and rotated boxes become the corners in `data["xyxyxyxy"]`.

        Raises:
            YoloDeployError: The supervision package is not installed.
        """
        supervision = require("supervision", "", "Run `pip install supervision`.")
        corners = {} if self.xywhr is None else {"xyxyxyxy": rotated_corners(self.xywhr)}
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.astype(int),
            mask=None if self.mask is None else np.asarray(self.mask),
            data={"class_name": self.label, **corners},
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


def _rounded(values: list[float]) -> list[float]:
    """Round coordinates to two decimals, and the score or the angle that follows them to five."""
    return [*(round(coordinate, 2) for coordinate in values[:-1]), round(values[-1], 5)]


def rotated_corners(xywhr: Array) -> Array:
    """Return the four corners of each rotated box as [box, 4, 2], in order around the box."""
    cos, sin = np.cos(xywhr[:, 4]), np.sin(xywhr[:, 4])
    half_sides = np.stack([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) * xywhr[:, 2:4, None] / 2
    signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]], xywhr.dtype)
    corners: Array = xywhr[:, None, :2] + signs @ half_sides
    return corners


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
