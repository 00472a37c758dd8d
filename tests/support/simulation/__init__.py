"""A simulated GPU, for tests: a CUDA driver, TensorRT and ONNX Runtime's CUDA provider.

The product's code runs on it unchanged, with the kernels' real source. That checks our logic, our
arguments and our ordering. It shows nothing about CUDA, TensorRT or speed.

The driver takes the place of libcuda.so.1 for a whole process, and NVIDIA's closed libraries cannot
use it. So it runs in processes of its own, which tests/simulated-gpu starts.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
IS_ACTIVE = "YOLO_DEPLOY_SIMULATED_GPU" in os.environ


def compile_cpp(*arguments):
    if not shutil.which("g++"):
        import pytest

        pytest.skip("needs g++")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"]
    includes = [f"-I{HERE}", f"-I{ROOT / 'plugins'}"]
    subprocess.run(["g++", *flags, *includes, *map(str, arguments)], check=True)


def build_driver():
    """Return the driver's path. It is compiled again whenever its source or a kernel changes."""
    sources = sorted(path for folder in (HERE, ROOT / "plugins") for path in folder.glob("*.*"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    library = ROOT / "build/simulated-gpu" / digest / "libcuda.so.1"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_name(str(os.getpid()))
        # The coroutines jump between stacks, which a fortified longjmp refuses.
        options = ["-O2", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
        options += [f"-Wl,-soname,{library.name}", "-o", partial]
        compile_cpp(*options, HERE / "driver.cpp", HERE / "kernels.cpp")
        # The product makes an alias for this library, which must therefore exist.
        compile_cpp("-shared", "-xc++", os.devnull, "-o", library.with_name("libtensorrt_rtx.so.1"))
        partial.replace(library)
    return library


def environment():
    """Return the environment in which a process, and any that it starts, sees the simulated GPU."""
    paths = {"LD_LIBRARY_PATH": build_driver().parent, "PYTHONPATH": HERE / "site"}
    first = {
        name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
        for name, path in paths.items()
    }
    return os.environ | first | {"YOLO_DEPLOY_SIMULATED_GPU": "1"}
