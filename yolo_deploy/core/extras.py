"""Import optional dependencies, and give the command that installs one that is missing."""

import json
import sys
from importlib import import_module
from typing import Any

from yolo_deploy.core.errors import UnavailableError, shell_quoted


def install_command(extra: str) -> str:
    """Return the pip command that adds this extra to the present installation."""
    from importlib import metadata

    installed = next(iter(metadata.distributions(name="yolo-deploy")), None)
    if installed and "dir_info" not in json.loads(installed.read_text("direct_url.json") or "{}"):
        # The command names this Python, because any other would look the package up in an index.
        return f'`{shell_quoted(sys.executable)} -m pip install "yolo-deploy[{extra}]"`'
    return f'`pip install ".[{extra}]"` in the yolo-deploy checkout'


def require(module: str, extra: str, remedy: str | None = None) -> Any:
    """Import a module, or raise UnavailableError with the extra that provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = remedy or f"Run {install_command(extra)}."
        raise UnavailableError(f"{module} cannot be imported ({error}). {remedy}") from error
