"""Compile the kernels with NVRTC, which needs neither a GPU nor a CUDA toolkit."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import install_command, require
from yolo_deploy.io.cache import cached
from yolo_deploy.io.files import shipped_folder

SOURCES = ("decode.cu", "gather.cu", "masks.cu", "nms.cu", "resize.cu", "rotated_nms.cu")


@cache
def compile_kernels(architecture: int) -> bytes:
    """Return the kernels as a cubin for one SM version, such as 89. It is cached on disk."""
    nvrtc = require("cuda.bindings.nvrtc", "cuda")
    folder = shipped_folder("plugins")
    try:
        version = nvrtc.nvrtcVersion()[1:]
    except RuntimeError as error:
        raise UnavailableError(f"NVRTC is missing. Run {install_command('cuda')}.") from error
    files = [Path(__file__), *sorted(filter(Path.is_file, folder.iterdir()))]
    make = partial(_compile, nvrtc, folder, architecture)
    return cached("kernels", files, (architecture, version), make)


def _compile(nvrtc: Any, folder: Path, architecture: int) -> bytes:
    source = "".join(f'#include "{name}"\n' for name in SOURCES)
    # Without fused multiply-adds, the kernels round as the CPU does.
    options = [f"-arch=sm_{architecture}", "-std=c++17", "--fmad=false", f"-I{folder}"]
    options.append("-default-device")  # NVRTC 13.0 mistakes a generic lambda for host code.
    if tuple(nvrtc.nvrtcVersion()[1:]) >= (12, 9):
        options.append("--no-cache")  # NVRTC's cache would start the driver. We have our own.
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"yolo_deploy.cu", 0, [], [])

    def read(get_size: Any, get: Any) -> bytes:
        content = bytes(get_size(program)[1])
        get(program, content)
        return content

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0\n")
            raise UnavailableError(
                f"NVRTC cannot compile for SM {architecture}: {log.decode()}\n"
                "Install a CUDA version that supports this GPU."
            )
        return read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
