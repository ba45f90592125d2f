"""What the benchmarks share: trained models, and the time and memory that a run on one takes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from platformdirs import user_cache_path

from harness.cli.hydra.arguments import parse_arguments
from harness.cli.hydra.sweep import Sweep
from harness.cli.specs import specs_of
from harness.core.dataset import Split
from harness.core.outcomes import Status
from harness.core.specs import Protocol
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.run import run_protocol
from harness.runner.models.train import architecture_of
from harness.runner.run import run_specs
from harness.runner.session import Session
from harness.store.records.models import load_weights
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
    jobs = Sweep("train", parse_arguments([*settings, f"store={STORE}"])).jobs
    ((planned, result),) = run_specs(specs_of(jobs, Session()))
    model, dataset = result.model, planned.dataset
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


def rates_text(rates: Any) -> str:
    return "/".join(f"{rate:.3f}" for rate in rates)
