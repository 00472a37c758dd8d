"""Optional dependencies: a missing one gives the command that installs it."""

import json
from importlib import import_module
from typing import Any

from yolo_deploy.errors import UnavailableError


def install_command(extra: str) -> str:
    """From where this copy came, since a bare name could find a stranger's package."""
    from importlib import metadata

    installed = next(iter(metadata.distributions(name="yolo-deploy")), None)
    origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    if "vcs_info" in origin or "archive_info" in origin:
        url, git = origin["url"], origin.get("vcs_info")
        source = f"{git['vcs']}+{url}@{git['commit_id']}" if git else url
        return f'`pip install "yolo-deploy[{extra}] @ {source}"`'
    return f'`pip install ".[{extra}]"` in the yolo-deploy checkout'


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UnavailableError(
            f"{module} cannot be imported ({error}). Run {install_command(extra)}."
        ) from error
