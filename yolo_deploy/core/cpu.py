"""The number of cores that this process may use. cpp/src/cores.h follows the same rules."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def allowed_cores() -> int:
    """Return the cores of this process's affinity mask, or its container's CPU quota if lower."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([pinned or 1, *cpu_quotas(Path("/"))])


def default_threads() -> int:
    """Return a library's thread count, or 0 (its default) if this process may use every core."""
    return 0 if allowed_cores() == os.cpu_count() else allowed_cores()


@cache
def cpu_quotas(root: Path) -> list[int]:
    """Return the quota of each control group that holds this process, rounded up to whole cores.

    Threads beyond a quota only use it up early, and the kernel then pauses them all.
    """
    quotas = []
    for folder in _cgroup_folders(root):
        # Version 2 of control groups has one file, and version 1 has two. With no quota, the first
        # number is "max" or -1.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


def _cgroup_folders(root: Path) -> Iterator[Path]:
    membership = root / "proc/self/cgroup"
    for line in os.fsdecode(membership.read_bytes()).splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            group_path = PurePosixPath(group.lstrip("/"))
            yield from (mount / part for part in (group_path, *group_path.parents))
