"""Draw a run's progress.png and batch.jpg."""

import io
import math
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from yolo_deploy.core.results import Detections
from yolo_deploy.io.drawing import Annotator
from yolo_deploy.training.augmentation import AugmentedImage
from yolo_deploy.training.history import History
from yolo_deploy.training.samples import IGNORED

_TILE_WIDTH, _COLUMNS, _GAP = 416, 4, 4


def progress_plot(history: History) -> bytes:
    """Return a PNG of each epoch's losses and scores."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    titles = ("Training loss, per image", "Validation")
    series = zip(*history.epochs, strict=True)
    for axes, title, rows in zip(figure.subplots(1, 2), titles, series, strict=True):
        for name in rows[-1]:
            axes.plot([row.get(name, math.nan) for row in rows], marker=".", label=name)
        axes.axvline(history.best, color="#999", linestyle=":", label="best.pt")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eee")
        axes.legend(frameon=False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()


def contact_sheet(augmented: Sequence[AugmentedImage], annotate: Annotator) -> bytes:
    """Return a JPEG of the images in a grid, with the boxes that they are trained on."""
    height, width = augmented[0].image.shape[:2]
    scale = _TILE_WIDTH / max(width, height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    columns = min(len(augmented), _COLUMNS)
    steps = (size[1] + _GAP, size[0] + _GAP)
    sheet = np.full(
        (math.ceil(len(augmented) / columns), steps[0], columns, steps[1], 3), 255, "u1"
    )
    for index, (image, boxes, classes) in enumerate(augmented):
        shown = classes != IGNORED
        detections = Detections(
            boxes[shown] * scale, np.ones(shown.sum(), np.float32), classes[shown]
        )
        tile = annotate(np.asarray(cv2.resize(image, size), np.uint8), detections, scores=False)
        sheet[index // columns, : size[1], index % columns, : size[0]] = tile
    return cv2.imencode(".jpg", sheet.reshape(-1, columns * steps[1], 3))[1].tobytes()
