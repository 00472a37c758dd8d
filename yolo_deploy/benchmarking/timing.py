"""Latency of a function that returns when its work is done."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

WARM_UP_RUNS, MIN_RUNS, MAX_RUNS = 3, 10, 5000


@dataclass(frozen=True)
class Latency:
    p50: float
    p99: float
    runs: int


def measure(work: Callable[[], object], seconds: float, warm_up: int = WARM_UP_RUNS) -> Latency:
    """In milliseconds."""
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
