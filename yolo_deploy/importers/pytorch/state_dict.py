"""Find a module's state dict in a checkpoint, under whichever key it was saved, and load it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some
from yolo_deploy.importers.pytorch.unpickling import Stub, read_checkpoint

StateDict = dict[str, Tensor]

_USUAL_KEYS = {"", "model", "state_dict", "model_state_dict", "module", "net"}
_EMA_KEY = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_COUNTER_BUFFERS = re.compile(r"(^|\.)(num_batches_tracked|n_averaged|total_ops|total_params)$")
_MAX_DEPTH = 100


class _Candidate(NamedTuple):
    """A state dict in the checkpoint, with the ways in which it does not match the module."""

    where: str
    """Its keys in the checkpoint, joined by dots."""
    tensors: StateDict
    mismatches: dict[str, list[str]]

    @property
    def is_ema(self) -> bool:
        return bool(_EMA_KEY.search(self.where))

    @property
    def rank(self) -> tuple[int, bool, bool]:
        """The sort key, best first. EMA weights win a tie, since training validates those."""
        is_usual = _USUAL_KEYS.issuperset(self.where.split("."))
        return sum(map(len, self.mismatches.values())), not self.is_ema, not is_usual


def load_weights(module: nn.Module, path: Path) -> None:
    wanted = _cleaned(module.state_dict())
    found = [
        _Candidate(f"{where}{prefix}".rstrip("."), part, _mismatches(part, wanted))
        for where, tensors in _state_dicts(read_checkpoint(path), "")
        for prefix, part in _with_prefixes_removed(_cleaned(tensors), wanted)
    ]
    if not found:
        raise YoloDeployError(f"{path} holds no named tensors. Save the model's state_dict().")
    best, *others = sorted(found, key=lambda candidate: candidate.rank)
    if any(best.mismatches.values()):
        lines = (f"  {len(n)} {what}: {list_some(n)}" for what, n in best.mismatches.items() if n)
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
    if not best.is_ema and (averaged := [other.where for other in others if other.is_ema]):
        progress.note(f"The averaged weights, under {averaged[0]}, do not fit the model.")
    with torch.no_grad():
        for name, tensor in wanted.items():
            tensor.copy_(best.tensors[name])


def _state_dicts(content: Any, where: str, depth: int = 0) -> Iterator[tuple[str, StateDict]]:
    """Yield each dictionary of tensors and each whole module in the content, with its keys."""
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
    """Yield the items of the state dict of a module that was saved whole."""
    if prefix.count(".") > _MAX_DEPTH:
        raise YoloDeployError(f"the saved model's layers nest more than {_MAX_DEPTH} deep.")
    state = module.attributes
    non_persistent = state.get("_non_persistent_buffers_set", ())
    for part in ("_parameters", "_buffers", "_modules"):
        for name, item in state.get(part, {}).items():
            if isinstance(item, Stub):
                yield from _module_tensors(item, f"{prefix}{name}.")
            elif isinstance(item, Tensor) and name not in non_persistent:
                yield f"{prefix}{name}", item


def _cleaned(tensors: StateDict) -> StateDict:
    """Drop the prefixes of DataParallel and torch.compile, and counters that change no result."""
    return {
        _WRAPPER_PREFIXES.sub("", name): t
        for name, t in tensors.items()
        if not _COUNTER_BUFFERS.search(name)
    }


def _with_prefixes_removed(
    tensors: StateDict, wanted: StateDict
) -> Iterator[tuple[str, StateDict]]:
    """Yield all the tensors, then those under each prefix (such as `model.`) that may match."""
    yield "", tensors
    first = f".{next(iter(wanted), '')}"
    prefixes = [name[: 1 - len(first)] for name in tensors if name.endswith(first)]
    for prefix in prefixes:
        inside = (name for name in tensors if name.startswith(prefix))
        yield prefix, {name.removeprefix(prefix): tensors[name] for name in inside}


def _mismatches(tensors: StateDict, wanted: StateDict) -> dict[str, list[str]]:
    return {
        "missing": [name for name in wanted if name not in tensors],
        "with no place in the model": [name for name in tensors if name not in wanted],
        "of another shape": [
            f"{name} ({list(tensors[name].shape)} for {list(tensor.shape)})"
            for name, tensor in wanted.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
