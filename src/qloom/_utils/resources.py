"""The processor and memory limits of this process."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

lazy import psutil

from qloom.errors import InvalidParameterError

CGROUP_LIST, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The rest is left for the interpreter, the data and other processes.
_USABLE_MEMORY_FRACTION = 0.8


def get_thread_count(threads: int | None) -> int:
    """Return `threads`, or else OMP_NUM_THREADS, which job runners set, or else `count_cpus()`."""
    if threads is None:
        return _read_variable("OMP_NUM_THREADS") or count_cpus()
    if threads < 1:
        raise InvalidParameterError("threads", "an integer >= 1", threads)
    return threads


def count_cpus() -> int:
    """Return the cores that the affinity mask, the container's quota and Slurm allow."""
    limits = [os.process_cpu_count() or 1, _read_variable("SLURM_CPUS_PER_TASK"), *_read_quotas()]
    return min(filter(None, limits))


@cache
def get_memory_limit() -> int:
    """Return the bytes that a simulation may allocate, within any container or Slurm limit."""
    slurm_megabytes = _read_variable("SLURM_MEM_PER_NODE") or (
        _read_variable("SLURM_MEM_PER_CPU") * _read_variable("SLURM_CPUS_ON_NODE")
    )
    limits = [psutil.virtual_memory().total, slurm_megabytes << 20]
    for names in (["memory.max"], ["memory.limit_in_bytes"]):
        limits += [limit for (limit,) in _read_cgroup_limits("memory", names)]
    return int(_USABLE_MEMORY_FRACTION * min(filter(None, limits)))


@cache
def _read_quotas() -> list[int]:
    """Return each CPU quota of the process's control groups, in cores."""
    return [
        math.ceil(quota / period)
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
        for quota, period in _read_cgroup_limits("cpu", names)
    ]


def _read_variable(name: str) -> int:
    """Return the integer in an environment variable, or 0 if it holds none."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _read_cgroup_limits(controller: str, file_names: list[str]) -> Iterator[list[int]]:
    """Yield the integers in `file_names` for each enclosing control group that sets a limit."""
    for line in CGROUP_LIST.read_text().splitlines() if CGROUP_LIST.exists() else ():
        _, controllers, name = line.split(":", 2)
        # Version 2 has one hierarchy, with no controller names. Version 1 mounts one for each.
        if controllers and controller not in controllers.split(","):
            continue
        root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
        group = Path(name.strip("/"))
        for directory in (group, *group.parents):
            with suppress(OSError):
                words = " ".join((root / directory / n).read_text() for n in file_names).split()
                # No limit is written as "max" or -1.
                if all(map(str.isdecimal, words)):
                    yield list(map(int, words))
