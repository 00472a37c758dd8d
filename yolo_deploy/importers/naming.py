"""Name a model so that the exports of different training runs get different file names."""

import os
import re
from pathlib import Path

from yolo_deploy.io.files import PathLike

_GENERIC_STEM = re.compile(
    r"(.*[\W_])?(best|last|latest|final|epoch[\W_]?\d+)([\W_].*)?|model|weights|checkpoint|ckpt",
    re.IGNORECASE,
)
_GENERIC_FOLDERS = {"backup", "checkpoints", "ckpt", "export", "models", "onnx", "weights"}


def name_from_run(file: PathLike) -> str | None:
    """Return train2-best for runs/detect/train2/weights/best.pt.

    The result is None if the file already has a distinctive name, or is not in a run's folder. The
    current folder does not count as a run, so that the name of a user's home or project stays out
    of the exported file.
    """
    path = Path(os.path.abspath(file))  # noqa: PTH100 (resolve() would follow links to a cache.)
    if _GENERIC_STEM.fullmatch(path.stem):
        for folder in path.parents:
            if Path.cwd().is_relative_to(folder):
                break
            if folder.name.lower() not in _GENERIC_FOLDERS:
                return f"{folder.name}-{path.stem}"
    return None


def name_with_weights(name: str, weights: PathLike) -> str:
    """Return yolov4-cats for the model yolov4 with cats.weights or yolov4-cats.weights."""
    stem = Path(weights).stem
    return stem if stem.lower().startswith(name.lower()) else f"{name}-{stem}"
