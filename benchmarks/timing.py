"""What the benchmarks share: trained models, timing in turns, and a table of ratios."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from platformdirs import user_cache_path
from tabulate import tabulate

from harness.attacks.base import Attack
from harness.cli.arguments import parse_arguments
from harness.cli.composing import compose_sweep
from harness.cli.sweeping import plan_sweep
from harness.core.dataset import Split
from harness.core.outcomes import Status
from harness.core.specs import Protocol
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.run import run_protocol
from harness.runner.models import ensure_model
from harness.runner.train import architecture_of
from harness.store.models import load_weights
from harness.training.architectures import Architecture
from harness.training.weights import Weights

BRIEF_RESNET = (
    "dataset=cifar10",
    "model=resnet20",
    "train.epochs=2",
    "train.batch_size=128",
    "train.lr=0.003",
    "train.shift=4",
)
# Trained models are kept here between runs.
STORE = Path(os.environ.get("HARNESS_BENCHMARK_STORE") or user_cache_path("harness") / "benchmarks")
# A small parent in between, because a child's peak starts from its parent's size.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Trained:
    name: str
    architecture: Architecture
    weights: Weights
    test: Split


def trained(*settings: str) -> Trained:
    """The model that `harness train` makes of these settings."""
    (planned,) = plan_sweep(compose_sweep("train", parse_arguments([*settings, f"store={STORE}"]))).jobs
    model, dataset = ensure_model(planned.workspace, planned.model)[0], planned.dataset
    architecture = architecture_of(model.spec, dataset.shape, dataset.classes)
    return Trained(model.name, architecture, load_weights(planned.workspace.store, model), dataset.test)


def ours(
    classifier: Classifier, model: Trained, attack: Attack, budgets: list[float], samples: int, repeats: int = 1
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The whole protocol. Returns the success rate per budget, and the samples that were attacked."""
    protocol = Protocol(samples=samples, repeats=repeats)
    outcomes = run_protocol(
        IMAGES, lambda: classifier, attack.for_budgets(budgets), model.test, protocol, budgets
    ).outcomes
    rates = [(outcomes.status(budget, repeats) == Status.BROKEN)[:, outcomes.correct].mean() for budget in budgets]
    return np.array(rates), outcomes.samples["id"][outcomes.correct]


def in_turns(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    """Median seconds and last result of each. Taking turns spreads the machine's drift over all."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            results[name] = contender()
            seconds[name].append(time.perf_counter() - start)
    return {name: (statistics.median(seconds[name]), results[name]) for name in contenders}


def share_in_model(classifier: Classifier, run: Callable[[Classifier], object]) -> float:
    """Forward and backward passes, as a share of the whole run."""
    spent = 0.0

    class Stopwatch(torch.autograd.Function):
        @staticmethod
        def forward(context, tensor, sign):
            nonlocal spent
            context.sign, spent = sign, spent + sign * time.perf_counter()
            return tensor.view_as(tensor)

        @staticmethod
        def backward(context, gradient):
            nonlocal spent
            spent -= context.sign * time.perf_counter()
            return gradient, None

    timed = replace(classifier, function=lambda x: Stopwatch.apply(classifier.function(Stopwatch.apply(x, -1)), 1))
    start = time.perf_counter()
    run(timed)
    return spent / (time.perf_counter() - start)


def peak_megabytes(*words: str) -> float:
    """Of one command, on a copy of the benchmarks' store."""
    with tempfile.TemporaryDirectory() as folder:
        store = shutil.copytree(STORE, f"{folder}/store")
        command = [sys.executable, "-c", MEASURED, sys.executable, "-m", "harness", *words, f"store={store}"]
        peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


class Scoreboard:
    def __init__(self) -> None:
        self._rows: list[list[str]] = []

    def add(self, case: str, measured: str, target: str, met: bool) -> None:
        self._rows.append([case, measured, target, "met" if met else "MISSED"])
        print(*self._rows[-1], sep=" | ", flush=True)

    def finish(self) -> int:
        """Print the table. Returns the exit code."""
        print("\n" + tabulate(self._rows, ["case", "measured", "target", ""], "github"))
        return int(any(row[-1] != "met" for row in self._rows))


def rates_text(rates: Any) -> str:
    return "/".join(f"{rate:.3f}" for rate in rates)
