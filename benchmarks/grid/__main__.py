"""Runs the grid on one thread. Arguments choose subjects, norms and accesses. Large subjects run only when named."""

import statistics
import sys
from dataclasses import dataclass
from itertools import product

import torch

from benchmarks.beside_reference import survivors
from benchmarks.grid.clock import Clock
from benchmarks.grid.references import QUERIES, references
from benchmarks.grid.subjects import LARGE_SUBJECTS, SUBJECTS, Subject
from benchmarks.scoreboard import Scoreboard
from harness.core.behaviour import ACCESS_LEVELS, Access
from harness.core.budgets import Norm
from harness.domains.image.attacks.strongest import StrongestOnImages

NORMS: tuple[Norm, ...] = ("linf", "l2", "l1", "l0")


@dataclass(frozen=True)
class Cell:
    # Robust accuracy, less that of the best reference.
    excess: float
    # Against AutoAttack, where that is the reference.
    speed: float | None


def measure(board: Scoreboard, name: str, subject: Subject, norm: Norm, budget: float, access: Access) -> Cell:
    found = references(subject, norm, budget, access)
    best = min(found, key=lambda peer: found[peer].survivors(norm, budget))
    theirs = found[best].survivors(norm, budget)
    clock = Clock(subject)
    attack = StrongestOnImages(norm=norm, access=access, queries=QUERIES)
    ours = int(survivors(subject.module, attack, subject.split, budget).sum())
    speed = found[best].cost / clock.cost() if best == "AutoAttack" else None
    board.add(
        f"{name}, {access}, {norm} {budget:.4g}",
        f"{ours / subject.samples:.0%} against {theirs / subject.samples:.0%} of {best}"
        + (f", {speed:.1f}× as fast" if speed else ""),
        "at most one sample above" + (", 4×" if speed else ""),
        ours <= theirs + 1 and (speed is None or speed >= 4),
    )
    return Cell((ours - theirs) / subject.samples, speed)


def main(words: list[str]) -> int:
    torch.set_num_threads(1)
    board = Scoreboard()
    subjects = {name: each for name, each in (SUBJECTS | LARGE_SUBJECTS).items() if name in words} or SUBJECTS
    norms, accesses = (
        [each for each in choices if each in words] or choices for choices in (NORMS, ACCESS_LEVELS[::-1])
    )
    for access in accesses:
        cells = [
            measure(board, name, subject, norm, budget, access)
            for (name, subject), norm in product(subjects.items(), norms)
            for budget in subject.budgets.get(norm, ())
        ]
        excess = 100 * statistics.mean(cell.excess for cell in cells)
        board.add(f"{access}: mean robust accuracy, less the best reference's", f"{excess:+.1f}", "below 0", excess < 0)
        if speeds := [cell.speed for cell in cells if cell.speed]:
            board.at_least("median speed against AutoAttack", statistics.median(speeds), 30)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
