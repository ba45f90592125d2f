"""The share of samples that `exact` proves on four published networks, with 10 s a sample.

HARNESS_DATA_DIR holds the state dicts in `models/`, and in `proofs/` the lists of rows on which verifiers are compared.
Arguments choose from `cifar`, `mnist`, `convex`, `resnet`, `hard` and `memory`.
"""

import math
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import harness
from benchmarks.scoreboard import Scoreboard
from harness.attacks.proofs.network.prover import quick_bounds
from harness.attacks.proofs.reading.torch_functions import read_torch
from harness.domains.image.data.named import open_dataset
from tests import published

FOLDER = Path(os.environ.get("HARNESS_DATA_DIR", "."))
# Other attacks than the one that `exact` runs first.
OTHERS = ("pgd:steps=100:restarts=5", "square:queries=500")


def listed(name: str) -> np.ndarray:
    return np.loadtxt(FOLDER / "proofs" / f"{name}_ids.txt", int)


def samples(dataset: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    test = open_dataset(dataset).test
    return test.inputs(rows), test.labels[rows]


def bracket(board: Scoreboard, name: str, model: nn.Module, x: Any, y: Any, budget: float, seconds: int = 10) -> Any:
    start = time.perf_counter()
    settings = {"eps": budget, "samples": "all", "repeats": 1, "min_accuracy": 0}
    result = harness.evaluate(model, x, y, attack=f"exact:seconds={seconds}", **settings)
    spent = time.perf_counter() - start
    print(f"{name}: {result.proved_accuracy:.1%} proved, {result.robust_accuracy:.1%} unbroken, {spent:.0f} s")
    rows = result.outcomes["sample"][result.outcomes["proved"]].to_numpy()
    for attack in OTHERS if len(rows) else ():
        left = harness.evaluate(model, x[rows], y[rows], attack=attack, **settings).robust_accuracy
        board.at_least(f"{name}: share of the proved samples that {attack} leaves", left, 1)
    return result


def cifar(board: Scoreboard) -> None:
    result = bracket(board, "cifar", published.cifar_cnn_a(FOLDER), *samples("cifar10", listed("cifar")), 2 / 255)
    board.at_least("cifar: proved", result.proved_accuracy, 0.43)


def mnist(board: Scoreboard) -> None:
    result = bracket(board, "mnist", published.mnist_cnn_a(FOLDER), *samples("mnist", listed("mnist")[:100]), 0.3)
    board.at_least("mnist: proved", result.proved_accuracy, 0.55)


def convex(board: Scoreboard) -> None:
    result = bracket(board, "convex", published.convex(FOLDER), *samples("mnist", np.arange(1000)), 0.1)
    board.at_least("convex: proved", result.proved_accuracy, 0.942)


def resnet(board: Scoreboard) -> None:
    model, (x, y), budget = published.cifar_resnet2b(FOLDER), samples("cifar10", np.arange(100)), 2 / 255
    result = bracket(board, "resnet", model, x, y, budget)
    network, classes, by_crown = read_torch(model, x.shape[1:]).network, torch.eye(10), 0
    for image, label in zip(torch.from_numpy(x), y.tolist(), strict=True):
        if model(image[None]).argmax() == label:
            leads = network.copy()
            leads.dense(leads.output, (classes[label] - classes)[torch.arange(10) != label])
            box = (image - budget).clamp(0, 1), (image + budget).clamp(0, 1)
            by_crown += bool((quick_bounds(leads, *box, math.inf) > 0).all())
    print(f"resnet: CROWN proves {by_crown / len(x):.1%}")
    board.at_least("resnet: proved", result.proved_accuracy, by_crown / len(x) + 0.05)


def hard(board: Scoreboard) -> None:
    result = bracket(board, "hard", published.mnist_cnn_a(FOLDER), *samples("mnist", listed("mnist_hard")), 0.3)
    board.at_most("hard: proved, of rows that a solver breaks", result.proved_accuracy, 0)


def memory(board: Scoreboard) -> None:
    x, y = samples("cifar10", listed("cifar")[183:184])
    result = bracket(board, "memory", published.cifar_cnn_a(FOLDER), x, y, 2 / 255, 100)
    board.at_least("memory: the sample stays open", result.robust_accuracy - result.proved_accuracy, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    board.at_most("peak GB so far, after 100 s on one sample", peak, 2)


PARTS: dict[str, Callable[[Scoreboard], None]] = {
    part.__name__: part for part in (cifar, mnist, convex, resnet, hard, memory)
}

if __name__ == "__main__":
    scoreboard = Scoreboard()
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen](scoreboard)
    sys.exit(scoreboard.finish())
