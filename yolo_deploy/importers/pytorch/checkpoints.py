"""Put a checkpoint's weights into a module, wherever in the file they were saved."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, some_of
from yolo_deploy.importers.pytorch.unpickling import Stub, read_checkpoint

Tensors = dict[str, Tensor]

_USUAL_KEYS = {"", "model", "state_dict", "model_state_dict", "module", "net"}
_AVERAGED = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_COUNTERS = re.compile(r"(^|\.)(num_batches_tracked|n_averaged|total_ops|total_params)$")
_MAX_DEPTH = 100


class _Candidate(NamedTuple):
    where: str
    tensors: Tensors
    faults: dict[str, list[str]]

    @property
    def rank(self) -> tuple[int, bool, bool]:
        """Averaged weights come first: where training keeps them, they are those that it scores."""
        is_usual = _USUAL_KEYS.issuperset(self.where.split("."))
        return sum(map(len, self.faults.values())), not _AVERAGED.search(self.where), not is_usual


def load_checkpoint(module: nn.Module, path: Path) -> None:
    wanted = _plain(module.state_dict())
    found = [
        _Candidate(f"{where}{prefix}".rstrip("."), part, _faults(part, wanted))
        for where, tensors in _state_dicts(read_checkpoint(path), "")
        for prefix, part in _parts(_plain(tensors), wanted)
    ]
    if not found:
        raise YoloDeployError(f"{path} holds no named tensors. Save the model's state_dict().")
    best, *others = sorted(found, key=lambda candidate: candidate.rank)
    if any(best.faults.values()):
        lines = (f"  {len(n)} {what}: {some_of(n)}" for what, n in best.faults.items() if n)
        raise YoloDeployError(
            "\n".join([f"{path} does not fit the model. Of its tensors there are", *lines])
            + "\nBuild the model as it was trained, with the same number of classes."
        )
    for other in others:
        if other.rank == best.rank and not all(
            t.equal(other.tensors[n]) for n, t in best.tensors.items()
        ):
            raise YoloDeployError(
                f"{path} has different weights under {best.where} and {other.where}, and both "
                "fit. Save those that you want by themselves."
            )
    if best.where:
        progress.note(f"Using the weights under {best.where} in {path}.")
    if best.rank[1] and (averaged := [other.where for other in others if not other.rank[1]]):
        progress.note(f"The averaged weights, under {averaged[0]}, do not fit the model.")
    with torch.no_grad():
        for name, tensor in wanted.items():
            tensor.copy_(best.tensors[name])


def _state_dicts(content: Any, where: str, depth: int = 0) -> Iterator[tuple[str, Tensors]]:
    if isinstance(content, Stub):
        if "_modules" in content.attributes:
            yield where, dict(_module_tensors(content, ""))
            return
        content = content.attributes
    if isinstance(content, list | tuple) and not depth:
        content = dict(enumerate(content))
    if not isinstance(content, dict) or depth > 3:
        return
    if tensors := {
        key: t for key, t in content.items() if isinstance(t, Tensor) and isinstance(key, str)
    }:
        yield where, tensors
    for key, item in content.items():
        yield from _state_dicts(item, f"{where}{key}.", depth + 1)


def _module_tensors(module: Stub, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """The state dict of a module that was saved whole."""
    if prefix.count(".") > _MAX_DEPTH:
        raise YoloDeployError(f"the saved model's layers nest more than {_MAX_DEPTH} deep.")
    state = module.attributes
    passing = state.get("_non_persistent_buffers_set", ())
    for part in ("_parameters", "_buffers", "_modules"):
        for name, item in state.get(part, {}).items():
            if isinstance(item, Stub):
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
    for prefix in prefixes:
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
