"""Check the user's INT8 arguments and find the calibration images, before any slow work."""

from dataclasses import dataclass
from pathlib import Path

from yolo_deploy.compression.inputs import even_sample
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets import calibration_set
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.io.files import PathLike

DEFAULT_AP_DROP = 0.5
MIN_IMAGES = 8


@dataclass(frozen=True)
class Int8Options:
    images: tuple[Path, ...]
    max_ap_drop: float
    summary: str
    """A line for the user that says where the images are, and how many."""


def int8_options(
    is_int8: bool,
    calib: PathLike | None,
    max_ap_drop: float | None,
    int8_argument: str = "`precision='int8'`",
) -> Int8Options | None:
    """Return the checked options, or None without INT8. `int8_argument` is for messages."""
    if not is_int8:
        if calib is not None or max_ap_drop is not None:
            raise YoloDeployError(f"`calib=` and `max_ap_drop=` are for INT8. Add {int8_argument}.")
        return None
    if calib is None:
        raise YoloDeployError(
            "INT8 needs `calib=`: a folder of images like those it will see. They need no labels."
        )
    budget = DEFAULT_AP_DROP if max_ap_drop is None else max_ap_drop
    if not 0 < budget <= 100:
        raise YoloDeployError(
            f"`max_ap_drop=` is in points of AP, above 0 and up to 100, not {budget}."
        )
    dataset = calibration_set(calib)
    images = [sample.path for sample in dataset.samples]
    if len(images) < MIN_IMAGES:
        raise YoloDeployError(
            f"{calib} has {len(images)} images. Calibration needs {MIN_IMAGES}, and 64 are better."
        )
    return Int8Options(even_sample(images), budget, summarize(dataset, "Calibration data"))
