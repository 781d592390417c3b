"""Times rivals side by side."""

import ctypes
import platform
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Job = Callable[[], object]

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -3, -4, -8


def keep_freed_memory(of_any_size: bool = False) -> None:
    """Stops glibc from returning memory between calls, for every library in this process.

    Otherwise some results land on fresh pages by chance, and take five times as long. Blocks
    above 32 MB are still mapped anew, unless `of_any_size`: call that before any thread starts.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        if of_any_size:
            mallopt(_M_MMAP_MAX, 0)
            mallopt(_M_ARENA_MAX, 1)  # The heap of any other arena ends at 64 MB.


def repeated(start: Job, count: int, wait: Callable[[Any], object]) -> Job:
    """A job of `count` asynchronous calls and one wait, so that the wait's latency is shared."""

    def job() -> None:
        for _ in range(count):
            result = start()
        wait(result)

    return job


def race(
    jobs: Mapping[str, Job], rounds: int, burst: float = 0.03, rest: float = 0.02
) -> dict[str, float]:
    """Seconds per call for each job, which must wait for its own result.

    The jobs take turns. In each round a job warms up, and then runs for `burst` seconds, which
    gives one median; its figure is the lower quartile of those, as noise only ever adds time.
    The `rest` lets the previous library's worker threads stop spinning.
    """
    medians: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(rest)
            job()
            ticks = [time.perf_counter()]
            while ticks[-1] - ticks[0] < burst:
                job()
                ticks.append(time.perf_counter())
            medians[name].append(float(np.median(np.diff(ticks))))
    return {name: float(np.quantile(times, 0.25)) for name, times in medians.items()}
