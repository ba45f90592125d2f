"""The race beside standard AutoAttack, and our Square beside the reference's, on users' plain torch modules.

The published models are expected in `models/` under HARNESS_DATA_DIR. Arguments choose cases by name, or `square`.
"""

import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from benchmarks.beside_reference import survivors, survivors_of_autoattack, survivors_of_square
from benchmarks.scoreboard import Scoreboard, in_turns
from benchmarks.timing import BRIEF_RESNET, trained
from harness.core.budgets import Norm
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.square import Square
from harness.domains.image.data.named import open_dataset
from harness.domains.image.dataset import ImageSplit
from harness.protocol.order import sample_order
from harness.training.frameworks.torch import build
from tests import published

FOLDER = Path(os.environ.get("HARNESS_DATA_DIR", "."))
CERTIFIED = 0.942
SQUARE_QUERIES = 1000


def resnet20(folder: Path) -> nn.Module:
    model = trained(*BRIEF_RESNET)
    return build(model.architecture, model.weights).eval().requires_grad_(False)


@dataclass(frozen=True)
class Case:
    module: Callable[[Path], nn.Module]
    dataset: str
    norm: Norm
    budget: float
    samples: int

    def split(self) -> ImageSplit:
        """The start of the order. The race was tuned on its second half."""
        test = open_dataset(self.dataset).test
        ids = sample_order(len(test), 0)[: self.samples]
        return ImageSplit(np.rint(255 * test.inputs(ids)).astype(np.uint8), test.labels[ids])


CASES = {
    "mnist_cnn_a": Case(published.mnist_cnn_a, "mnist", "linf", 0.3, 500),
    "cifar_cnn_a": Case(published.cifar_cnn_a, "cifar10", "linf", 2 / 255, 500),
    "trades": Case(published.trades, "mnist", "linf", 0.3, 200),
    # The race was not tuned on these.
    "convex": Case(published.convex, "mnist", "linf", 0.1, 500),
    "cifar_cnn_a_l2": Case(published.cifar_cnn_a, "cifar10", "l2", 0.5, 500),
    "resnet20": Case(resnet20, "cifar10", "linf", 1 / 255, 200),
}
SQUARE_CASES = {
    "mnist_cnn_a, L∞": Case(published.mnist_cnn_a, "mnist", "linf", 0.3, 500),
    "cifar_cnn_a, L2": Case(published.cifar_cnn_a, "cifar10", "l2", 1.5, 500),
    "trades, L∞": Case(published.trades, "mnist", "linf", 0.3, 200),
}


def race(board: Scoreboard, name: str) -> tuple[float, float]:
    """Returns how many times as fast the race is, and how much more robust accuracy it leaves."""
    case = CASES[name]
    module, split = case.module(FOLDER), case.split()
    contenders = {
        "ours": partial(survivors, module, Race(norm=case.norm), split, case.budget),
        "theirs": partial(survivors_of_autoattack, module, split, case.norm, case.budget),
    }
    (seconds, ours), (their_seconds, theirs) = in_turns(contenders, 1).values()
    excess = (ours.sum() - theirs.sum()) / len(split)
    board.add(
        f"{name}, {case.samples} samples",
        f"{their_seconds / seconds:.1f}× ({seconds:.1f} s against {their_seconds:.0f} s); robust {ours.mean():.1%} "
        f"against {theirs.mean():.1%}; missed {(ours & ~theirs).sum()}, found beyond it {(theirs & ~ours).sum()}",
        "4×, at most 0.5 points above",
        their_seconds >= 4 * seconds and excess <= 0.005,
    )
    return their_seconds / seconds, excess


def certified(board: Scoreboard) -> None:
    robust = survivors(published.convex(FOLDER), Race(), open_dataset("mnist").test, 0.1).mean()
    board.add("convex, all 10,000 samples", f"robust {robust:.2%}", f"{CERTIFIED:.1%} at least", robust >= CERTIFIED)


def square(board: Scoreboard) -> None:
    for name, case in SQUARE_CASES.items():
        module, split = case.module(FOLDER), case.split()
        contenders = {
            "ours": partial(survivors, module, Square(norm=case.norm, queries=SQUARE_QUERIES), split, case.budget),
            "theirs": partial(survivors_of_square, module, split, case.norm, case.budget, SQUARE_QUERIES),
        }
        (seconds, ours), (their_seconds, theirs) = in_turns(contenders, 1).values()
        board.add(
            f"Square on {name}",
            f"{their_seconds / seconds:.1f}× ({seconds:.1f} s against {their_seconds:.1f} s); "
            f"robust {ours.mean():.1%} against {theirs.mean():.1%}",
            "2×, at most a point above",
            their_seconds >= 2 * seconds and ours.mean() <= theirs.mean() + 0.01,
        )


def main(names: list[str]) -> int:
    board, others = Scoreboard(), {"certified": certified, "square": square}
    names = names or [*CASES, *others]
    if results := [race(board, name) for name in names if name not in others]:
        speeds, excesses = zip(*results, strict=True)
        median, excess = statistics.median(speeds), statistics.mean(excesses)
        board.add("median speed", f"{median:.1f}×", "15×", median >= 15)
        board.add(
            "mean robust accuracy, less the reference's", f"{100 * excess:+.2f} points", "0 at most", excess < 1e-9
        )
    for name in others.keys() & names:
        others[name](board)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
