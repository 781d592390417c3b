"""How many threads may work on one call."""

import contextlib
import functools
import math
import os
from contextvars import ContextVar
from pathlib import Path

from phijax.core.contexts import setting

MAX_THREADS = 64

_CGROUP = Path("/sys/fs/cgroup")
_limit = ContextVar("threads", default=MAX_THREADS)


def threads() -> int:
    return min(_usable(), _limit.get())


def at_most_threads(count: int) -> contextlib.AbstractContextManager[None]:
    """For the launches that are planned within."""
    return setting(_limit, max(1, min(count, MAX_THREADS)))


@functools.cache
def _usable() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("PHIJAX_NUM_THREADS") or str(_quota())
    if not wanted.isdecimal() or not int(wanted):
        raise ValueError(f"PHIJAX_NUM_THREADS: expected a number from 1 on, received {wanted!r}")
    return min(cores or 1, int(wanted))


def _quota() -> int:
    """The cores' worth of time that a container has, under either version of cgroups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError):
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            if quota.isdecimal():
                return math.ceil(int(quota) / int(period))
    return MAX_THREADS
