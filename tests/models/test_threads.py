"""torch's threads beside other programs, and under a quota."""

import json
import os
import subprocess
import sys
import threading
from itertools import islice

import pytest
import torch

from harness.models.threads import TOLERANCE, free_cores, sharing_cores
from tests.support import run_process

CORES = os.sched_getaffinity(0) if sys.platform == "linux" else set()
SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs Linux and two cores")

# A thread that spins uses the processor while the program sleeps. The load does not change how much.
BESIDE_A_BUSY_PROCESS = """
import json, os, statistics, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import torch
from harness.api.isolation import isolated

torch.set_num_threads(2)
values = torch.randn(2**20, generator=torch.Generator().manual_seed(0))

def observed():
    spent = []
    for _ in range(7):
        total = values.sum().item()
        start = time.process_time()
        time.sleep(0.05)
        spent.append(time.process_time() - start)
    return statistics.median(spent), [total, torch.get_num_threads()]

def threads():
    return len(os.listdir("/proc/self/task"))

before, threads_before = observed(), threads()
with isolated():
    busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        time.sleep(1)
        during = observed()
    finally:
        busy.kill()
time.sleep(0.3)
print(json.dumps([before, during, observed(), threads() - threads_before]))
"""


@pytest.fixture
def default_threads(monkeypatch):
    for name in SETTINGS:
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(len(CORES))
    yield
    torch.set_num_threads(before)


@pytest.mark.integration
def test_threads_stop_spinning_beside_a_busy_process_and_compute_the_same(default_threads):
    *phases, threads_left = json.loads(run_process("-c", BESIDE_A_BUSY_PROCESS).ok().out)
    (before, during, after), results = zip(*phases, strict=True)
    assert 3 * during < min(before, after)
    assert results[0] == results[1] == results[2] and threads_left == 0


def test_a_core_that_another_process_uses_is_not_free():
    core = min(CORES)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, {core})
            assert min(islice(free_cores({core}, threading.Event()), 2)) < TOLERANCE
        finally:
            busy.kill()


@pytest.fixture
def container(default_threads, monkeypatch, tmp_path):
    """Write the files that a container shows under /sys/fs/cgroup."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).write_text(f"{content}\n")

    (tmp_path / "cpu").mkdir()
    monkeypatch.setattr("harness.models.threads.CGROUP", tmp_path)
    return write


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "100000 100000"}, 1),
        ({"cpu.max": "25000 100000"}, 1),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, len(CORES)),
        ({"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 50000}, 1),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, len(CORES)),
        ({}, len(CORES)),
    ],
)
def test_default_threads_keep_to_the_quota_and_come_back(container, files, expected):
    container(files)
    with sharing_cores():
        assert torch.get_num_threads() == expected
    assert torch.get_num_threads() == len(CORES)


def test_a_users_number_of_threads_stands_above_the_quota(container, monkeypatch):
    container({"cpu.max": "100000 100000"})
    torch.set_num_threads(len(CORES) + 1)
    with sharing_cores():
        assert torch.get_num_threads() == len(CORES) + 1
    monkeypatch.setenv("OMP_NUM_THREADS", str(len(CORES)))
    torch.set_num_threads(len(CORES))
    with sharing_cores():
        assert torch.get_num_threads() == len(CORES)


def test_an_interrupted_block_leaves_no_thread(default_threads):
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), sharing_cores():
        raise KeyboardInterrupt
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("name", "value"), [("OMP_WAIT_POLICY", "active"), ("GOMP_SPINCOUNT", "1000")])
def test_a_users_way_of_waiting_is_left_alone(default_threads, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    before = set(threading.enumerate())
    with sharing_cores():
        assert set(threading.enumerate()) <= before
