"""Find and load the shared library of the C++ plugins, to build an engine with it."""

import os
from pathlib import Path
from typing import Any

from yolo_deploy.backends.tensorrt.library import TensorRt
from yolo_deploy.backends.tensorrt.plugins import DECODE, NMS, VERSION
from yolo_deploy.core.errors import YoloDeployError, shell_quoted
from yolo_deploy.io.files import PathLike, existing_file, shipped_folder

FILE_NAME = "libyolo_deploy_plugins.so"


def find_plugin_library(given: PathLike | None) -> Path:
    """Return the given path, or search the usual folders for the library.

    The working folder is never searched, because loading a library runs its code.
    """
    if given:
        return existing_file(given).resolve()
    sources = shipped_folder("plugins")
    folders = [
        *map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)),
        sources.parent / "build" / "cpp" / "plugins",  # Where `make cpp` leaves it.
        Path("/usr/local/lib"),
    ]
    for folder in folders:
        if folder.is_absolute() and (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    raise YoloDeployError(
        f"{FILE_NAME} was not found. Build it with nvcc and TensorRT's headers:\n"
        f"  cmake -S {shell_quoted(str(sources))} -B DIR -DTENSORRT_ROOT=SDK && cmake --build DIR\n"
        f"Then pass `plugin_library='DIR/{FILE_NAME}'`."
    )


def load_plugin_library(library: TensorRt, builder: Any, path: Path) -> None:
    """Load the library into the builder's own registry, where it shadows the Python plugins."""
    registry = builder.get_plugin_registry()
    registry.parent_search_enabled = False
    loaded = registry.load_library(str(path)) is not None
    if not (loaded and all(registry.get_creator(name, VERSION, "") for name in (DECODE, NMS))):
        raise library.failure(
            f"take {DECODE} and {NMS} from {path}. Name a {FILE_NAME} that was built for this "
            "machine and this version of yolo-deploy"
        )
    registry.parent_search_enabled = True
