"""Choose the training device, and coordinate the processes that torchrun starts."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from yolo_deploy.backends.base import gpu_ordinal
from yolo_deploy.core.errors import UnavailableError, YoloDeployError

Result = TypeVar("Result")
_TIMEOUT = timedelta(hours=2)  # The other processes wait while the main one validates.


@dataclass(frozen=True)
class DistributedContext:
    """One process's device, and its rank among all the processes. Rank 0 is the main process."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    def run_on_main(self, function: Callable[[], Result]) -> Result:
        """Call a function in the main process alone, and give every process its result or error."""
        if self.world_size == 1:
            return function()
        outcome: list[Any] = [None, None]
        if not self.rank:
            try:
                outcome[0] = function()
            except YoloDeployError as error:
                outcome[1] = str(error)
        distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise YoloDeployError(outcome[1])
        result: Result = outcome[0]
        return result

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of a tensor over all the processes."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values / self.world_size

    def seed(self, seed: int) -> None:
        """Seed PyTorch on the CPU and on this process's GPU, and on no other GPU."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


@contextmanager
def distributed_context(device_name: str | None) -> Iterator[DistributedContext]:
    """Choose this process's device, and join the other processes if torchrun started several.

    PyTorch's random generators, current GPU and TF32 setting are restored afterwards. A process
    group that the caller has already made is used, and is left open.
    """
    device = _choose_device(device_name)
    gpus = [device.index] if device.type == "cuda" else []
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.enable_grad())
        if gpus:
            stack.enter_context(torch.cuda.device(device))
            cudnn = torch.backends.cudnn
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False  # TF32 would give FP32 validation only FP16's mantissa.
        if not is_distributed():
            yield DistributedContext(device)
            return
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if gpus else "gloo", timeout=_TIMEOUT)
            stack.callback(distributed.destroy_process_group)
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
        # Waiting releases the GIL, which gloo's threads need to free their last tensors.
        distributed.barrier()


def is_distributed() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_main_process() -> bool:
    return not (is_distributed() and int(os.environ.get("RANK", 0)))


def _choose_device(name: str | None) -> torch.device:
    ordinal = gpu_ordinal(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if ordinal is None:
        return torch.device("cpu")
    if (index := ordinal + int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
        raise UnavailableError(
            f"PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPUs, so it cannot "
            f"use cuda:{index}. Install a CUDA build, or give `device='cpu'`."
        )
    return torch.device("cuda", index)
