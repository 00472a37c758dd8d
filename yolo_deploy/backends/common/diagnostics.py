"""Helpers for the checks that `doctor` runs on each back end."""

from collections.abc import Sequence
from contextlib import closing
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from yolo_deploy.backends.base import Runner
from yolo_deploy.backends.common.self_check import require_match_with_cpu
from yolo_deploy.core.extras import require
from yolo_deploy.io.images.reading import Image


class SampleModel(NamedTuple):
    """The small trained detector that `doctor` runs on each back end."""

    checkpoint: Path
    onnx: Path
    """The checkpoint's FP16 export."""
    images: Sequence[Image]
    """Images in which it finds objects."""


def compare_with_cpu(runner: Runner, sample: SampleModel) -> str:
    """Run the sample, close the runner, and return its version and how well it agreed."""
    with closing(runner):
        return f"{runner.version}. {require_match_with_cpu(runner, sample.onnx, sample.images)}"


def package_versions(extra: str, *modules: str) -> str:
    """Import the modules of one of our extras, and return their names and versions."""
    for module in modules:
        require(module, extra)
    return ", ".join(f"{module} {metadata.version(module)}" for module in modules)
