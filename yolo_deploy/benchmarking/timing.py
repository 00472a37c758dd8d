"""Time a function, and describe the CPU that it was timed on."""

import platform
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_deploy.core.cpu import allowed_cores

WARM_UP_RUNS, MIN_RUNS, MAX_RUNS = 3, 10, 5000


@dataclass(frozen=True)
class Latency:
    """The median and the 99th percentile of some runs, in milliseconds."""

    p50: float
    p99: float
    runs: int


def measure(work: Callable[[], object], seconds: float, warm_up: int = WARM_UP_RUNS) -> Latency:
    """Call a function for about `seconds`. It must not return before its work is done."""
    for _ in range(warm_up):
        work()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and time.perf_counter() < deadline):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    p50, p99 = np.percentile(times, [50, 99]).tolist()
    return Latency(p50, p99, len(times))


def describe_cpu() -> str:
    """Return the CPU's model, and the number of cores that this process may use."""
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {allowed_cores()} cores"
