"""Optional dependencies: a missing one gives the command that installs it."""

from importlib import import_module
from typing import Any

from yolo_deploy.errors import UnavailableError


def install_command(extra: str) -> str:
    return f'`pip install ".[{extra}]"` in the yolo-deploy checkout'


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UnavailableError(
            f"{module} cannot be imported ({error}). Run {install_command(extra)}."
        ) from error
