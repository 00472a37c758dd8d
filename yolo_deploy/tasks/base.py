"""Task: everything about a model that depends on what it predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from yolo_deploy.core.progress import Advance
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, Output, Thresholds
from yolo_deploy.core.tolerances import Tolerance
from yolo_deploy.graph.ops import Op, SelectBoxes, Value

if TYPE_CHECKING:
    from yolo_deploy.io.datasets.dataset import Dataset, Split
    from yolo_deploy.io.images.device import DeviceImage
    from yolo_deploy.io.images.reading import Image

ImageOutputs = Mapping[str, Array]
"""The model's outputs for one image, by name."""
Predict = Callable[[Sequence["Image"], Thresholds], Sequence[Any]]
"""A function that runs a model on some images, and returns the task's result for each."""

PROTOTYPES = "prototypes"
MASK_WINDOWS, MASK_LOGITS = "mask_windows", "mask_logits"
"""A GPU returns these in place of the prototypes, which would take longer to download. Each box has
a window of the prototypes (left, top, right, bottom). The windows' logits follow one another."""
WHOLE_PROTOTYPES = -1
"""If an image's logits would be larger than its prototypes, it has the prototypes in their place.
Its first window then has this for its left, and their width and height for its right and bottom."""


class ExtraChannels(NamedTuple):
    """Channels that each prediction has beside its box and its classes."""

    name: str
    """The network's outputs are this name with each head's number, as in "keypoints0"."""
    shape: tuple[int, ...]
    """Their shape for one box."""
    point_scale_and_offset: tuple[float, float] | None = None
    """If this is set, the last axis is a point at (scale * raw + cell + offset) * stride, and
    perhaps the logit of its score. Otherwise the channels are used as they are."""

    @property
    def output(self) -> str:
        """The name of the model's output that has them for each box."""
        return f"det_{self.name}"


@dataclass
class Comparison:
    """How far two results for one image differ."""

    matched: int
    unmatched: int
    score_differences: list[float]
    corner_differences: list[float] = field(default_factory=list)
    """The largest difference in a corner of each pair of boxes, in source pixels."""


class Task(ABC):
    """Defines a model's outputs and what is done with them.

    A task is loaded with every model, so it imports the graph, dataset and drawing libraries only
    inside the methods that use them.
    """

    name: str
    model_noun: str
    """What such a model is called, as in "a detector"."""
    result_noun: str
    """What it returns, as in "boxes"."""
    command: str
    """The CLI command that runs it."""
    predictor: str
    """The public class that runs it."""
    metric: str
    """The name of its measure of accuracy, as people write it."""
    metric_key: str
    """The key of that measure in the result of `evaluate`."""
    has_boxes: bool
    """Whether boxes are decoded from its heads, so that it takes thresholds."""

    @abstractmethod
    def network_output_sizes(self, spec: ModelSpec) -> dict[str, int]:
        """Return each output of the network, heads first, with its number of values per image."""

    @abstractmethod
    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        """Return the outputs of the exported model."""

    def extra_channels(self, spec: ModelSpec) -> ExtraChannels | None:
        """Describe any channels that `postprocess` gathers, so that our kernels can do the same."""
        return None

    def prototypes(self, spec: ModelSpec) -> Output | None:
        """Return the output that the extra channels are multiplied by to make masks, if any."""
        return None

    def threshold_inputs(self, spec: ModelSpec) -> tuple[str, ...]:
        """Return the names of the inputs that set the thresholds while the model runs."""
        return ()

    @abstractmethod
    def postprocess(
        self, op: Op, network_outputs: Sequence[Value], select_boxes: SelectBoxes, spec: ModelSpec
    ) -> Sequence[Value]:
        """Build the graph that follows the network, and return a value for each of `outputs`.

        `select_boxes` adds decode and NMS, in whichever form the caller needs. A task with more
        channels asks it for the kept boxes' indices, and gathers those channels with them.
        """

    @abstractmethod
    def result(
        self,
        outputs: ImageOutputs,
        image: "Image | DeviceImage",
        spec: ModelSpec,
        thresholds: Thresholds,
    ) -> Any:
        """Return what the user gets for one image, in that image's own pixels."""

    @abstractmethod
    def compare(
        self,
        first: Any,
        second: Any,
        tolerance: Tolerance,
        confidence: float,
        fixed_thresholds: tuple[bool, bool],
    ) -> Comparison:
        """Compare two results for one image, as `verify` does.

        Only what scores above `confidence` counts. Each result was computed at a lower threshold,
        so that a near miss still finds its match, unless its model has fixed thresholds.
        """

    @abstractmethod
    def check_outputs(
        self,
        run: Callable[[Thresholds], ImageOutputs],
        reference: Sequence[Array],
        spec: ModelSpec,
        fixed_thresholds: bool,
    ) -> list[str | None]:
        """Check a back end against the network outputs that the CPU computed for the same image.

        Returns an item for each thing that was compared: what is wrong with it, or None.
        """

    @abstractmethod
    def predictions(
        self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec
    ) -> Sequence[Value]:
        """Build every box as [batch, n, 4] and every score as [batch, n, class], before NMS.

        Any further values are the rest of what the task predicts, such as every box's keypoints.
        INT8 export estimates its loss of accuracy from the errors in all of these.
        """

    def details(self, predictions: Sequence[Array], rows: Array, boxes: Array) -> Array:
        """Return the masks, keypoints or rotated boxes of some predictions, for INT8's estimate.

        The first argument holds the values that `Task.predictions` gives for one image. `rows`
        chooses among them, and `boxes` has the FP32 model's box for each chosen row.
        """
        return boxes[:, :0]

    def detail_costs(self, expected: Array, found: Array, boxes: Array) -> Array:
        """Return the share of each object's AP that the errors in its `details` cost."""
        return np.zeros(len(boxes))

    @abstractmethod
    def objects(self, outputs: ImageOutputs) -> tuple[Array, Array, Array]:
        """Return the boxes, scores and classes in one image's outputs, in input pixels."""

    def load_dataset(self, path: Path, split: "Split" = "val") -> "Dataset":
        """Read labelled images of the kind that this task is scored on."""
        from yolo_deploy.io.datasets import load_dataset

        return load_dataset(path, split, has_boxes=self.has_boxes)

    def scored_classes(self, spec: ModelSpec, dataset: "Dataset") -> dict[int, int]:
        """Map the model's classes to the dataset's, or refuse a dataset that cannot score it."""
        from yolo_deploy.io.datasets.classes import match_classes

        return match_classes(spec, dataset)

    @abstractmethod
    def evaluate(
        self, predict: Predict, batch: int, spec: ModelSpec, dataset: "Dataset", advance: Advance
    ) -> dict[str, Any]:
        """Score the model on a dataset, `batch` images at a time. Accuracy runs from 0 to 100."""

    def draw(self, image: "Image", result: Any, font: Path | None = None) -> "Image":
        """Return a copy of the image with the result drawn on it."""
        from yolo_deploy.io.drawing import draw

        return draw(image, result, font=font)
