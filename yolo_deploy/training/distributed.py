"""One process, or several under torchrun."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from yolo_deploy.backends.base import gpu_ordinal
from yolo_deploy.core.errors import UnavailableError, YoloDeployError

Result = TypeVar("Result")
_LONGEST_WAIT = timedelta(hours=2)  # The others wait while the first one scores.


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    count: int = 1

    def from_first(self, work: Callable[[], Result]) -> Result:
        """The first process alone does it, and all get its result or its error."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if not self.rank:
            try:
                outcome[0] = work()
            except YoloDeployError as error:
                outcome[1] = str(error)
        distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise YoloDeployError(outcome[1])
        result: Result = outcome[0]
        return result

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def leave(self) -> None:
        """After success. A gloo thread may still want the GIL to free its last tensors: Python's
        own exit would then abort, and joining that thread would deadlock."""
        if self.count > 1:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)


@contextmanager
def joined(wanted_device: str | None) -> Iterator[DistributedContext]:
    count, local_rank = (int(os.environ.get(name, 0)) for name in ("WORLD_SIZE", "LOCAL_RANK"))
    ordinal = gpu_ordinal(wanted_device or ("cuda" if torch.cuda.is_available() else "cpu"))
    device = torch.device("cpu")
    if ordinal is not None:
        if (index := ordinal + local_rank) >= torch.cuda.device_count():
            raise UnavailableError(
                f"PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPUs, so it cannot "
                f"use cuda:{index}. Install a CUDA build, or give --device cpu."
            )
        torch.cuda.set_device(device := torch.device("cuda", index))
        torch.backends.cudnn.allow_tf32 = False  # Or scoring in FP32 would have FP16's mantissa.
    if count <= 1:
        yield DistributedContext(device)
        return
    distributed.init_process_group("gloo" if ordinal is None else "nccl", timeout=_LONGEST_WAIT)
    try:
        yield DistributedContext(device, distributed.get_rank(), count)
    finally:
        distributed.destroy_process_group()
