"""The kernels' real source, compiled by g++ and run on the CPU.

This proves the kernels' logic and our own host code around them. It says nothing about CUDA.
"""

import contextlib
import ctypes
import mmap
import shutil
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from yolo_deploy.files import shipped_folder
from yolo_deploy.gpu.stream import Graph, Mirror

HERE, KERNELS = Path(__file__).parent, shipped_folder("plugins")
_one_kernel_at_a_time = threading.Lock()


def compile_cpp(*arguments):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{HERE}", f"-I{KERNELS}"]
    subprocess.run(["g++", *flags, *map(str, arguments)], check=True)


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "emulator.so")
        compile_cpp(
            "-O2", "-ffp-contract=off", "-shared", "-fPIC", HERE / "emulator.cpp", "-o", path
        )
        library = ctypes.CDLL(str(path))
    library.launch.restype = ctypes.c_bool
    return library


class EmulatedStream:
    """The methods of yolo_deploy.gpu.stream.Stream, over host memory."""

    device_name, ordinal, handle = "emulated", 0, 0
    current = contextlib.nullcontext

    def __init__(self, seed=0):
        self.seed, self.memory, self.recording = seed, {}, None
        self.allocations, self.graphs, self.awaited = 0, 0, []
        _library()

    def allocate(self, size):
        """Garbage that ends at an unreadable page, so that an overrun crashes."""
        size += -size % 8
        usable = size + -size % mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
        pages[:usable] = 0x5A
        guard = ctypes.c_void_p(pages.ctypes.data + usable)
        assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
        block = pages[usable - size : usable]
        self.memory[block.ctypes.data] = block
        self.allocations += 1
        return block.ctypes.data

    def mirror(self, size):
        return Mirror(self.memory[self.allocate(size)][:size], self.allocate(size))

    def free(self, mirror):
        del self.memory[mirror.host.ctypes.data], self.memory[mirror.device]

    def upload(self, mirror, size):
        self.enqueue(ctypes.memmove, mirror.device, mirror.host.ctypes.data, size)

    def download(self, mirror, size):
        self.enqueue(ctypes.memmove, mirror.host.ctypes.data, mirror.device, size)

    def launch(self, kernel, blocks, threads, parameters):
        copy = type(parameters).from_buffer_copy(parameters)

        def run():
            with _one_kernel_at_a_time:
                arguments = (kernel.encode(), *blocks, threads, ctypes.byref(copy), self.seed)
                assert _library().launch(*arguments), f"{kernel}: threads diverged at a barrier"

        self.enqueue(run)

    def capture(self, enqueue):
        """Like a graph, a recording keeps the addresses, sizes and parameters that it was given."""
        self.recording = steps = []
        enqueue()
        self.recording = None
        self.graphs += 1
        return Graph(lambda: [function(*arguments) for function, arguments in steps])

    def wait_for(self, other):
        self.awaited.append(other)

    def require_readable(self, address):
        assert any(0 <= address - start < len(block) for start, block in self.memory.items())

    def synchronize(self):
        assert self.recording is None

    def close(self):
        self.memory.clear()

    def enqueue(self, function, *arguments):
        if self.recording is None:
            function(*arguments)
        else:
            self.recording.append((function, arguments))
