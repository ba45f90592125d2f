"""Which (sample, class) pairs get a gradient run, and of what kind."""

from dataclasses import dataclass

# As in AutoAttack, at most this many classes are aimed at.
RIVALS = 9
FIRST_STEP = 1.5


@dataclass(frozen=True)
class Round:
    # A pair takes part if it has closed at least this share of its clean margin.
    closed: float
    steps: int
    # The first step of a run, in budgets. The later ones shrink along a cosine.
    first_step: float = FIRST_STEP
    # The same in L1 and L0, if it is not the usual one.
    first_sparse_step: float | None = None
    # Whether a row's nearest pair starts from the row's best point.
    resumes: bool = False
    # How many diversified starts each pair gets. With none, it starts from the clean sample.
    starts: int = 0
    # One blurred run for each: the first deviation of its noise, in widths of the bounds.
    blurs: tuple[float, ...] = ()
    # Over how many noisy points a blurred step averages its gradient.
    draws: int = 1
    # For a gradient that is mostly noise: the blur lasts to the run's end, and is mirrored at the bounds.
    evens_out: bool = False
    # A blurred run begins in a ball this many times as large, which shrinks to the budget as the noise fades.
    inflation: float = 1
    rivals: int = RIVALS
    # Whether a run starts where the gradient on the decision boundary points.
    from_boundary: bool = False
    # Whether `foretold` may use the first gradients of these runs, which must start from the clean sample.
    foretells: bool = False
    # Whether each step takes a second gradient, for the values that have none at its point.
    fills_in: bool = False
    # How many leaps each pair may start from, and their length in widths of the bounds.
    leaps: int = 0
    leap_length: float = 0.6
