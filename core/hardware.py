"""The cores and memory that this process may really use, a container's limits included."""

import ctypes
import gc
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

TORCH_PROCESS_BYTES = 250 * 10**6
"""About what an actor or a learner takes before it has any data."""

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1
    for group in _control_groups(root, "cpu"):
        limit = _read(group, "cpu.max") or _read(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if limit and limit[0].isdigit():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return cores


def usable_memory(root: Path = Path("/")) -> int:
    memory = psutil.virtual_memory().total
    for group in _control_groups(root, "memory"):
        limit = _read(group, "memory.max") or _read(group, "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            memory = min(memory, int(limit[0]))
    return memory


def seats(cores: int, memory: int) -> int:
    """The most playing processes that these allow. Half the memory is left for all else."""
    return min(cores, max(1, memory // (2 * TORCH_PROCESS_BYTES)))


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each update would fault them in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_TOP_PAD, 2**26)  # the size of a thread's heaps, which then stay too


@contextmanager
def lasting() -> Iterator[None]:
    """For imports: what the block makes is never searched for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in versions 1 and 2: any of them may limit it."""
    for line in _read(root, "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / each for each in (group, *group.parents))


def _read(folder: Path, *names: str) -> list[str]:
    files = [folder / name for name in names]
    return [word for file in files if file.exists() for word in file.read_text().split()]
