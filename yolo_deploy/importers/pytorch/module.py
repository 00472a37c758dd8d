"""Import a user's own PyTorch model, given as a module or as the function that builds it."""

import copy
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from yolo_deploy.core.errors import YoloDeployError, failure_in_user_code, suggestion
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.importers.input_scaling import measure_scaling
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.pytorch.adapter import ModuleAdapter, ModuleFormat
from yolo_deploy.importers.pytorch.description import ModuleDescription, read_description
from yolo_deploy.importers.pytorch.running import first_convolution_input
from yolo_deploy.importers.pytorch.state_dict import load_weights
from yolo_deploy.importers.source import Source, TorchSource
from yolo_deploy.io.files import existing_file, sibling_file


class ModuleSource(TorchSource):
    """A user's module with its weights loaded, adapted to its description."""

    def __init__(
        self, module: nn.Module, description: ModuleDescription, files: tuple[Path, ...]
    ) -> None:
        self._user_module, self._description = module, description
        adapter = ModuleAdapter(module, description.spec, description.module_format)
        super().__init__(lambda: adapter, description.spec, files)

    def _at_size(self, width: int, height: int) -> Source:
        return ModuleSource(self._user_module, self._description.at_size(width, height), self.files)


def from_module(module: Any, options: ParsedOptions) -> TorchSource:
    if not isinstance(module, nn.Module):
        raise YoloDeployError(f"the model must be a path or an nn.Module, not {type(module)}.")
    if options.spec is None:
        raise YoloDeployError("a module needs a description of its heads. Give it with `spec=`.")
    module = _unwrapped(module)
    # The caller's module keeps its mode, device, type and weights.
    return _load(lambda: _copy(module), type(module).__name__, options, ())


def from_file(path: Path, name: str, options: ParsedOptions) -> TorchSource:
    """Run a Python file, and import the module that its function or class `name` builds."""
    existing_file(path)
    if options.spec is None:
        if not (spec := sibling_file(path, ".yaml") or sibling_file(path, ".yml")):
            raise YoloDeployError(
                f"there is no {path.stem}.yaml beside {path}. Describe the model's size, classes "
                "and heads in that file, or give another with `spec=`."
            )
        options = options._replace(spec=spec)

    def build() -> nn.Module:
        function = _import_function(path, name)
        module = _build_module(function, f"{path}:{name}")
        # Weights that change from one call to the next were never loaded.
        if not options.weights and not _same_weights(
            module, _build_module(function, f"{path}:{name}")
        ):
            raise YoloDeployError(f"{path}:{name} has random weights. Give yours with `weights=`.")
        return module

    return _load(build, path.stem, options, (path,))


def _load(
    build: Callable[[], nn.Module],
    name: str,
    options: ParsedOptions,
    files: tuple[Path, ...],
) -> TorchSource:
    description = read_description(name, options)
    module = build().cpu().float()
    if options.weights:
        load_weights(module, Path(options.weights))
    source = ModuleSource(module, description, (*files, *options.files))
    _refuse_scaling_twice(module, description.spec, description.module_format)
    return source


def _refuse_scaling_twice(module: nn.Module, spec: ModelSpec, module_format: ModuleFormat) -> None:
    """Refuse a description that scales pixels for a module that scales them itself.

    Such a model would export with no error, and then detect nothing.
    """
    shape = (spec.channels, spec.height, spec.width)
    # The image is repeated, because the module is already known to run on a batch of two.
    scaling = measure_scaling(lambda x: first_convolution_input(module, x.repeat(2, 0)), shape)
    if not (white := scaling.white):
        return
    given_white = 255 * spec.pixel_scale / max(module_format.std, default=1)
    is_centred_twice = any(module_format.mean) and scaling.mean > white / 4
    if is_centred_twice or not 1 / 16 < given_white / white < 16:
        raise YoloDeployError(
            f"{spec.name} {scaling} before its first convolution, so it expects pixels from 0 to "
            f"{white}, which its description does not give it. Set pixel_range: {white} there, "
            "with no mean or std."
        )


def _import_function(path: Path, name: str) -> Any:
    # Let the file import other modules from its folder, as it can when Python runs it.
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.insert(0, folder)
    import_spec = importlib.util.spec_from_file_location(f"_model_{path.stem}", path)
    assert import_spec and import_spec.loader
    sys.modules[import_spec.name] = file = importlib.util.module_from_spec(import_spec)
    try:
        import_spec.loader.exec_module(file)
    except (Exception, SystemExit) as error:
        raise YoloDeployError(f"cannot import {path}: {failure_in_user_code(error)}") from error
    if not hasattr(file, name):
        raise YoloDeployError(f"{path} defines no {name}.{suggestion(name, dir(file))}")
    return getattr(file, name)


def _build_module(function: Any, title: str) -> nn.Module:
    if isinstance(function, nn.Module) or not callable(function):
        raise YoloDeployError(f"{title} must be a function or a class that makes the module.")
    try:
        module = function()
    except Exception as error:
        raise YoloDeployError(f"{title}() failed: {failure_in_user_code(error)}") from error
    if not isinstance(module, nn.Module):
        raise YoloDeployError(f"{title}() must return an nn.Module, not {type(module).__name__}.")
    return _unwrapped(module)


def _copy(module: nn.Module) -> nn.Module:
    # deepcopy fails on tensors kept from a forward pass and on scripted functions, so it is given
    # their copies in advance.
    copies: dict[int, Any] = {}
    for layer in module.modules():
        for held in (*vars(layer).values(), *layer.buffers(recurse=False)):
            for item in held if isinstance(held, list | tuple) else [held]:
                if isinstance(item, torch.Tensor) and not item.is_leaf:
                    copies[id(item)] = item.detach().clone()
                elif isinstance(item, torch.jit.ScriptFunction):
                    copies[id(item)] = item
    try:
        return copy.deepcopy(module, copies)
    except Exception as error:
        raise YoloDeployError(
            f"export works on a copy of the module, and copy.deepcopy fails on it: "
            f"{failure_in_user_code(error)}. Give a newly built one, with `weights=`."
        ) from error


def _unwrapped(module: nn.Module) -> nn.Module:
    """Return the module inside any wrappers of DataParallel and torch.compile."""
    if isinstance(module, torch.jit.ScriptModule):
        raise YoloDeployError(
            "TorchScript cannot be exported. Give the module that it was made from."
        )
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module  # type: ignore[arg-type]


def _same_weights(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.parameters(), second.parameters()))
