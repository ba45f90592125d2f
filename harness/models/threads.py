"""Sharing the processor with other programs, without changing any result.

The number of threads decides how sums round, so it must not follow the load. Only their way of waiting does. OpenMP's
threads spin between two operations. That is quickest on free cores, but on busy ones they spin for a thread that has
no core, and a small model runs up to a hundred times slower.
"""

import ctypes
import math
import os
import re
import sys
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path

import torch

# The kernel counts idle time in hundredths of a second, so a short reading is rough. The first is short all the same,
# because the threads spin until it ends.
SECONDS_OF_FIRST_READING = 0.05
SECONDS_PER_READING = 0.2
# The share of one core that the threads may lack before the machine counts as busy.
TOLERANCE = 0.3
CGROUP = Path("/sys/fs/cgroup")
# The quota and its period, in version 2 of control groups and in version 1.
QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Keep torch's threads within a container's quota, and let them sleep while other programs need the cores."""
    if sys.platform != "linux":
        yield
        return
    threads, cores, quota = torch.get_num_threads(), os.sched_getaffinity(0), _quota()
    with ExitStack() as cleanup:
        if threads > quota and _is_default(threads, cores):
            cleanup.callback(torch.set_num_threads, threads)
            threads = math.ceil(quota)
            torch.set_num_threads(threads)
        if threads > 1 and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
            stop = threading.Event()
            watcher = threading.Thread(target=_follow_load, args=(threads, cores, quota, stop), daemon=True)
            watcher.start()
            cleanup.callback(watcher.join)
            cleanup.callback(stop.set)
        yield


def _quota() -> float:
    """Return how many cores' time the container may use."""
    for files in QUOTA_FILES:
        # Without a quota, the first number is "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in (CGROUP / file).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf


def _is_default(threads: int, cores: Collection[int]) -> bool:
    """torch starts a thread for each core that it sees, or for each pair of hyperthreads. Other counts are a user's."""
    return threads in (len(cores), len(cores) // 2) and not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys()


def _follow_load(threads: int, cores: Collection[int], quota: float, stop: threading.Event) -> None:
    # A new module, such as XGBoost, may bring its own copy of OpenMP.
    states = ((min(free, quota) < threads - TOLERANCE, len(sys.modules)) for free in free_cores(cores, stop))
    for (is_busy, _), readings in groupby(states):
        with ExitStack() as waiting:
            if is_busy:
                waiting.enter_context(without_spinning(len(cores)))
            for _ in readings:
                pass


def free_cores(cores: Collection[int], stop: threading.Event) -> Iterator[float]:
    """Yield, for one interval after another, how many of the cores were idle or worked for this process."""
    names = {f"cpu{core}" for core in cores}

    def reading() -> tuple[float, float]:
        rows = map(str.split, Path("/proc/stat").read_text().splitlines())
        # The columns are idle and iowait.
        idle = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names) / os.sysconf("SC_CLK_TCK")
        return time.monotonic(), idle + time.process_time()

    then, free_then = reading()
    seconds = SECONDS_OF_FIRST_READING
    while not stop.wait(seconds):
        now, free_now = reading()
        yield (free_now - free_then) / (now - then)
        then, free_then, seconds = now, free_now, SECONDS_PER_READING


@contextmanager
def without_spinning(cores: int) -> Iterator[None]:
    """Make the threads of GNU OpenMP sleep almost at once when they wait.

    The library reads its settings only as it loads. But it hardly spins while it has more threads than cores (see
    GOMP_SPINCOUNT in its manual), so a spare thread starts a team of that size, which sleeps until that thread ends.
    """
    loaded = set(re.findall(rb"/.*/libgomp[^/\s]*", Path("/proc/self/maps").read_bytes()))
    with ThreadPoolExecutor(1) as spare:
        for path in loaded:
            openmp = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            # The team runs a function that does nothing.
            spare.submit(openmp.GOMP_parallel, openmp.omp_get_thread_num, None, cores + 1, 0).result()
        yield
