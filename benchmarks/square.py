"""Our Square beside the reference's, on users' plain torch modules. It needs the published models, as the grid does."""

import sys
from dataclasses import replace
from functools import partial

from benchmarks.beside_reference import survivors, survivors_of_square
from benchmarks.grid.subjects import SUBJECTS
from benchmarks.scoreboard import Scoreboard, in_turns
from harness.core.budgets import Norm
from harness.domains.image.attacks.square import Square

QUERIES = 1000
# The subject, norm, budget and samples.
CASES: tuple[tuple[str, Norm, float, int], ...] = (
    ("mnist_cnn_a", "linf", 0.3, 500),
    ("cifar_cnn_a", "l2", 1.5, 500),
    ("trades", "linf", 0.3, 200),
)


def main() -> int:
    board = Scoreboard()
    for name, norm, budget, samples in CASES:
        subject = replace(SUBJECTS[name], samples=samples)
        contenders = {
            "ours": partial(survivors, subject.module, Square(norm=norm, queries=QUERIES), subject.split, budget),
            "theirs": partial(survivors_of_square, subject.module, subject.split, norm, budget, QUERIES),
        }
        (seconds, ours), (their_seconds, theirs) = in_turns(contenders, 1).values()
        board.add(
            f"{name}, {norm} {budget}",
            f"{their_seconds / seconds:.1f}× ({seconds:.1f} s against {their_seconds:.1f} s); "
            f"robust {ours.mean():.1%} against {theirs.mean():.1%}",
            "2×, at most a point above",
            their_seconds >= 2 * seconds and ours.mean() <= theirs.mean() + 0.01,
        )
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
