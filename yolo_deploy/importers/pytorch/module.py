"""A user's own PyTorch model: an object, or the function in a file that builds it."""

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
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.importers.pytorch.checkpoints import load_checkpoint
from yolo_deploy.importers.pytorch.description import read_description
from yolo_deploy.importers.pytorch.layouts import Conventions, RawHeads
from yolo_deploy.importers.pytorch.running import first_convolution_input
from yolo_deploy.importers.source import TorchSource
from yolo_deploy.io.files import beside, existing_file


def from_module(module: Any, options: SourceOptions) -> TorchSource:
    if not isinstance(module, nn.Module):
        raise YoloDeployError(f"the model must be a path or an nn.Module, not {type(module)}.")
    if options.spec is None:
        raise YoloDeployError("a module needs a description of its heads: export(module, spec).")
    module = _unwrapped(module)
    # The caller's module keeps its mode, device, type and weights.
    return _source(lambda: _copy(module), type(module).__name__, options, ())


def from_file(path: Path, name: str, options: SourceOptions) -> TorchSource:
    existing_file(path)
    if options.spec is None:
        if not (spec := beside(path, ".yaml") or beside(path, ".yml")):
            raise YoloDeployError(
                f"there is no {path.stem}.yaml beside {path}. Describe the model's size, classes "
                "and heads in that file, or give another with --spec."
            )
        options = options._replace(spec=spec)

    def build() -> nn.Module:
        function = _function(path, name)
        module = _call(function, f"{path}:{name}")
        # Weights that change from one call to the next were never loaded.
        if not options.weights and not _same_weights(module, _call(function, f"{path}:{name}")):
            raise YoloDeployError(f"{path}:{name} has random weights. Give yours with --weights.")
        return module

    return _source(build, path.stem, options, (path,))


def _source(
    build: Callable[[], nn.Module],
    name: str,
    options: SourceOptions,
    files: tuple[Path, ...],
) -> TorchSource:
    assert options.spec is not None
    spec, conventions = read_description(options.spec, name, options.names, options.size)
    module = build().cpu().float()
    if options.weights:
        load_checkpoint(module, Path(options.weights))
    wrapped = RawHeads(module, spec, conventions)
    _refuse_scaling_twice(module, spec, conventions)
    return TorchSource(lambda: wrapped, spec, (*files, *options.files))


def _refuse_scaling_twice(module: nn.Module, spec: ModelSpec, conventions: Conventions) -> None:
    """A module that normalizes its own input finds nothing if the description does so too."""
    shape = (spec.channels, spec.height, spec.width)
    # Two copies make the batch that the module is already known to take.
    scaling = measure_scaling(lambda x: first_convolution_input(module, x.repeat(2, 0)), shape)
    if not (white := scaling.white):
        return
    given_white = 255 * spec.pixel_scale / max(conventions.std, default=1)
    is_centred_twice = any(conventions.mean) and scaling.mean > white / 4
    if is_centred_twice or not 1 / 16 < given_white / white < 16:
        raise YoloDeployError(
            f"{spec.name} {scaling} before its first convolution, so it expects pixels from 0 to "
            f"{white}, which its description does not give it. Set pixel_range: {white} there, "
            "with no mean or std."
        )


def _function(path: Path, name: str) -> Any:
    """The file can import its neighbours, as when Python runs it."""
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.insert(0, folder)
    plan = importlib.util.spec_from_file_location(f"_model_{path.stem}", path)
    assert plan and plan.loader
    sys.modules[plan.name] = file = importlib.util.module_from_spec(plan)
    try:
        plan.loader.exec_module(file)
    except (Exception, SystemExit) as error:
        raise YoloDeployError(f"cannot import {path}: {failure_in_user_code(error)}") from error
    if not hasattr(file, name):
        raise YoloDeployError(f"{path} defines no {name}.{suggestion(name, dir(file))}")
    return getattr(file, name)


def _call(function: Any, title: str) -> nn.Module:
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
    """Results kept from a forward pass, and scripted functions, cannot be copied as they are."""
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
            f"{failure_in_user_code(error)}. Give a newly built one, with weights=."
        ) from error


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, torch.jit.ScriptModule):
        raise YoloDeployError(
            "TorchScript cannot be exported. Give the module that it was made from."
        )
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module  # type: ignore[arg-type]


def _same_weights(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.parameters(), second.parameters()))
