"""The attacks on two published MNIST models, against the published figures and the reference AutoAttack.

The state dicts are expected in `models/` under HARNESS_DATA_DIR. Arguments choose `convex`, `pgd` or `autoattack`.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pyautoattack
import torch

from benchmarks.scoreboard import Scoreboard
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.core.outcomes import Status
from harness.core.specs import Protocol
from harness.domains.image.attacks.autoattack import AutoAttack
from harness.domains.image.attacks.square import Square
from harness.domains.image.data.named import open_dataset
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.order import sample_order
from harness.protocol.run import budgets_to_run, run_protocol
from harness.stats.intervals import rate_interval
from tests.published import as_classifier, convex, trades

FOLDER = Path(os.environ.get("HARNESS_DATA_DIR", "."))
TEST_SIZE = 10_000


def held(model: Classifier, attack: Attack, budget: float, samples: int) -> np.ndarray:
    """Per sample of the order's prefix, whether it is classified correctly and not broken."""
    split, protocol = open_dataset("mnist").test, Protocol(samples=samples, repeats=1)
    budgets = budgets_to_run(attack, [budget])
    outcomes = run_protocol(IMAGES, lambda: model, attack, split, protocol, budgets, title=attack.label).outcomes
    return np.isin(outcomes.status(budget, 1)[0, :samples], (Status.HELD, Status.FAILED))


def on_the_convex_model(board: Scoreboard) -> None:
    model = as_classifier(convex(FOLDER))
    clean = held(model, FGSM(), 0, TEST_SIZE).mean()
    board.add("convex, clean", f"{clean:.2%}", "98.2%", round(clean, 3) == 0.982)
    attacks = (FGSM(), PGD(steps=40, restarts=2), FMN(steps=50), Square(queries=100))
    survived = {attack.label: held(model, attack, 0.1, TEST_SIZE) for attack in attacks}
    survived["worst case"] = np.all(list(survived.values()), 0)
    for label, each in survived.items():
        board.add(f"convex, {label} at 0.1", f"{each.mean():.2%}", "94.2% at least", each.mean() >= 0.942)


def pgd_on_trades(board: Scoreboard, samples: int = 2000) -> None:
    model = as_classifier(trades(FOLDER))
    clean = held(model, FGSM(), 0, TEST_SIZE).mean()
    board.add("TRADES, clean", f"{clean:.2%}", "99.48%", round(clean, 4) == 0.9948)
    robust = held(model, PGD(steps=40), 0.3, samples).sum()
    low, high = rate_interval(robust, robust, samples)
    measured = f"{robust / samples:.2%} [{low:.2%}, {high:.2%}]"
    board.add(f"TRADES, PGD-40 at 0.3, {samples} samples", measured, "96.07% or lower", low <= 0.9607)


def autoattack_on_trades(board: Scoreboard, samples: int = 200) -> None:
    network, split = trades(FOLDER), open_dataset("mnist").test
    ours = held(as_classifier(network), AutoAttack(), 0.3, samples).sum()
    ids = sample_order(TEST_SIZE, 0)[:samples]
    inputs, labels = torch.from_numpy(split.inputs(ids)), torch.from_numpy(split.labels[ids])
    found, _ = pyautoattack.AutoAttack(network, eps=0.3, seed=0).run_standard_evaluation(inputs, labels, batch_size=100)
    direct = int((network(found).argmax(1) == labels).sum())
    measured = f"{ours / samples:.1%} against {direct / samples:.1%}"
    board.add(
        f"TRADES, AutoAttack at 0.3, {samples} samples", measured, "within a point", abs(ours - direct) <= samples / 100
    )


def main(names: list[str]) -> int:
    board = Scoreboard()
    cases = {"convex": on_the_convex_model, "pgd": pgd_on_trades, "autoattack": autoattack_on_trades}
    for name in names or cases:
        cases[name](board)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
