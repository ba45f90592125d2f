"""Which (sample, class) pairs get a gradient run, and of what kind."""

import math
from dataclasses import dataclass

# As in AutoAttack, at most this many classes are aimed at.
RIVALS = 9


@dataclass(frozen=True)
class Round:
    # A pair takes part if it has closed at least this share of its clean margin.
    closed: float
    steps: int
    # How many diversified starts each pair gets. With none, it starts from the clean sample.
    starts: int = 0
    # One blurred run for each: the first deviation of its noise, in widths of the bounds. These start from the clean
    # sample.
    blurs: tuple[float, ...] = ()
    # Over how many noisy points a blurred step averages its gradient.
    draws: int = 1
    # For a gradient that is mostly noise: the blur lasts to the run's end, and is mirrored at the bounds.
    evens_out: bool = False
    # A blurred run begins in a ball this many times as large, which shrinks to the budget as the noise fades.
    inflation: float = 1
    rivals: int = RIVALS
    # The most by which a pair's closed share may trail the best of its row.
    behind: float = math.inf
    # Later rounds are taken to gain at most this many times what the runs of this one differ by. 0 measures nothing.
    spreads: float = 0
    # A row takes part only if that, and this share of its clean margin, might break it.
    least_reach: float = math.inf
    # Whether a run starts where the gradient on the decision boundary points.
    from_boundary: bool = False
    # Whether `foretold` may use the first gradients of these runs, which must start from the clean sample.
    foretells: bool = False
