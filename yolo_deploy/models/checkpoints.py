"""Put a checkpoint's weights into a module, wherever in the file they were saved."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.errors import YoloDeployError, some_of
from yolo_deploy.models.unpickling import StandIn, read_checkpoint

Tensors = dict[str, Tensor]

# The averaged weights come first: where training keeps them, they are the ones that it scores.
_AVERAGED = ("ema", "model_ema", "ema_state_dict", "state_dict_ema")
_KEYS = (*_AVERAGED, "model", "state_dict", "model_state_dict", "model_state", "net", "module")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_COUNTERS = re.compile(r"(^|\.)(num_batches_tracked|n_averaged|total_ops|total_params)$")
_MAX_DEPTH = 100


def load_checkpoint(module: nn.Module, path: Path) -> str:
    """Returns the keys that the weights were under, such as "ema"."""
    wanted = _plain(module.state_dict())
    found = [
        (f"{where}{prefix}".rstrip("."), part)
        for where, tensors in _state_dicts(read_checkpoint(path), "")
        for prefix, part in _parts(_plain(tensors), wanted)
    ]
    if not found:
        raise YoloDeployError(
            f"{path} holds no weights: neither by themselves, nor under model, state_dict or ema."
        )
    where, tensors = min(found, key=lambda one: sum(map(len, _faults(one[1], wanted).values())))
    if any((faults := _faults(tensors, wanted)).values()):
        lines = (
            f"  {len(names)} {what}: {some_of(names)}" for what, names in faults.items() if names
        )
        raise YoloDeployError(
            "\n".join([f"{path} does not fit the model. Of its tensors there are", *lines])
            + "\nBuild the model as it was trained, with the same number of classes."
        )
    with torch.no_grad():
        for name, tensor in wanted.items():
            tensor.copy_(tensors[name])
    return where


def _state_dicts(content: Any, where: str) -> Iterator[tuple[str, Tensors]]:
    if isinstance(content, StandIn):
        if "_modules" in content.attributes:
            yield where, dict(_module_tensors(content, ""))
            return
        content = content.attributes
    if not isinstance(content, dict) or where.count(".") > 3:
        return
    for key in _KEYS:
        yield from _state_dicts(content.get(key), f"{where}{key}.")
    if tensors := {str(key): item for key, item in content.items() if isinstance(item, Tensor)}:
        yield where, tensors


def _module_tensors(module: StandIn, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """The state dict of a module that was saved whole."""
    if prefix.count(".") > _MAX_DEPTH:
        raise YoloDeployError(f"the saved model's layers nest more than {_MAX_DEPTH} deep.")
    state = module.attributes
    passing = state.get("_non_persistent_buffers_set", ())
    for part in ("_parameters", "_buffers", "_modules"):
        for name, item in state.get(part, {}).items():
            if isinstance(item, StandIn):
                yield from _module_tensors(item, f"{prefix}{name}.")
            elif isinstance(item, Tensor) and name not in passing:
                yield f"{prefix}{name}", item


def _plain(tensors: Tensors) -> Tensors:
    """Without the prefixes of DataParallel and torch.compile, or counters that decide nothing."""
    return {_WRAPPERS.sub("", name): t for name, t in tensors.items() if not _COUNTERS.search(name)}


def _parts(tensors: Tensors, wanted: Tensors) -> Iterator[tuple[str, Tensors]]:
    """All of them, then each part that a trainer may have kept the model in, such as `model.`."""
    yield "", tensors
    first = f".{next(iter(wanted), '')}"
    prefixes = [name[: 1 - len(first)] for name in tensors if name.endswith(first)]
    for prefix in sorted(prefixes, key=lambda prefix: "ema" not in prefix):
        inside = (name for name in tensors if name.startswith(prefix))
        yield prefix, {name.removeprefix(prefix): tensors[name] for name in inside}


def _faults(tensors: Tensors, wanted: Tensors) -> dict[str, list[str]]:
    return {
        "missing": [name for name in wanted if name not in tensors],
        "with no place in the model": [name for name in tensors if name not in wanted],
        "of another shape": [
            f"{name} ({list(tensors[name].shape)} for {list(tensor.shape)})"
            for name, tensor in wanted.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
