"""Python runs this at start-up. It gives the simulated libraries the names of the real ones."""

import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path


class Finder(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in ("tensorrt", "tensorrt_rtx"):
            return spec_from_file_location(name, Path(__file__).with_name("simulated_tensorrt.py"))
        if name == "onnxruntime" and (spec := PathFinder.find_spec(name)):
            from simulated_onnxruntime import add_cuda_provider

            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), add_cuda_provider(module))
            return spec
        return None


sys.meta_path.insert(0, Finder())
