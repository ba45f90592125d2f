"""Times that can be compared although one of them is cached, or the machine is busy."""

import statistics
import time

import torch

from benchmarks.grid.subjects import Subject

SAMPLES = 32
# The bare model is timed again after this many times its own time.
INTERVAL = 40
LEAST_TIMINGS = 9


class Clock:
    """Counts processor time in gradients of the bare model, which it times in between, under the same load."""

    def __init__(self, subject: Subject) -> None:
        self._module = subject.module
        self._images = torch.from_numpy(subject.split.inputs(slice(SAMPLES))).requires_grad_()
        self._bare_seconds()
        self._start = self._due = time.process_time()
        self._bare = [self._bare_seconds() for _ in range(LEAST_TIMINGS // 2)]

    def tick(self) -> None:
        if time.process_time() >= self._due:
            self._bare.append(self._bare_seconds())
            self._due = time.process_time() + INTERVAL * self._bare[-1]

    def cost(self) -> float:
        while len(self._bare) < LEAST_TIMINGS:
            self._bare.append(self._bare_seconds())
        return (time.process_time() - self._start - sum(self._bare)) / statistics.median(self._bare)

    @torch.enable_grad()
    def _bare_seconds(self) -> float:
        start = time.process_time()
        torch.autograd.grad(self._module(self._images).sum(), self._images)
        return time.process_time() - start
