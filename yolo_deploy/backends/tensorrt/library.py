"""Import classic TensorRT or TensorRT-RTX, and collect the errors that it logs."""

import logging
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.extras import install_command, require

Flavor = Literal["classic", "rtx"]

_MODULE_AND_EXTRA = {"classic": ("tensorrt", "tensorrt"), "rtx": ("tensorrt_rtx", "rtx")}
_OLDEST = {"classic": (10, 3), "rtx": (1, 7)}
_JETSON_RELEASE = Path("/etc/nv_tegra_release")


class TensorRt:
    """Either classic TensorRT or TensorRT-RTX. `api` is its Python module."""

    def __init__(self, flavor: Flavor) -> None:
        module, extra = _MODULE_AND_EXTRA[flavor]
        self.api = trt = require(module, extra, _jetson_remedy(flavor))
        self.is_rtx = flavor == "rtx"
        self.name = f"TensorRT{'-RTX' if self.is_rtx else ''} {trt.__version__}"
        if tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST[flavor]:
            remedy = _jetson_remedy(flavor) or f"Run {install_command(extra)}."
            raise UnavailableError(f"{self.name} is too old. {remedy}")
        self._errors = errors = deque[str](maxlen=5)

        class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.ERROR):
                    errors.append(message.strip())
                elif severity == trt.ILogger.WARNING:
                    logging.getLogger("yolo_deploy").info("TensorRT: %s", message)

        # TensorRT keeps the first logger that it is given for the life of the process.
        self.logger = Logger()

    def pop_errors(self) -> str:
        """Return the errors that TensorRT has logged since the last call, one to a line."""
        text = "".join(f"\n  {message}" for message in self._errors)
        self._errors.clear()
        return text

    def failure(self, what: str, *causes: str) -> YoloDeployError:
        """Return an error that says it could not do `what`, followed by TensorRT's reasons."""
        logged = self.pop_errors()
        others = "".join(f"\n  {cause}" for cause in causes if cause.strip() not in logged)
        return YoloDeployError(f"{self.name} could not {what}.{logged}{others}")


def _jetson_remedy(flavor: Flavor) -> str | None:
    """Return how to install TensorRT on a Jetson, where our extras would bring the wrong CUDA."""
    if flavor != "classic" or not _JETSON_RELEASE.exists():
        return None
    return "Install JetPack 6.1 or later, and make your environment with --system-site-packages."


@cache
def load_tensorrt(flavor: Flavor) -> TensorRt:
    if flavor not in get_args(Flavor):
        raise YoloDeployError(f"`trt=` must be classic or rtx, not {flavor!r}.")
    return TensorRt(flavor)


def installed_tensorrts() -> list[TensorRt]:
    """Return each TensorRT that can be imported, with classic TensorRT first."""
    found, reasons = [], []
    for flavor in get_args(Flavor):
        try:
            found.append(load_tensorrt(flavor))
        except UnavailableError as error:
            reasons.append(str(error))
    if not found:
        raise UnavailableError("\n  ".join(["no TensorRT is installed. Either will do:", *reasons]))
    return found
