"""How the race spends its steps and queries. A sample gets more of them the nearer it is to breaking."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from harness.attacks.gradient.round import Round

ALL = -math.inf


class Terrain(Enum):
    """What the first runs have shown of the model around a sample."""

    # The gradient at the sample foretold the rest.
    EVEN = auto()
    # The margin falls faster further out, as it does just beyond the budget for which a model was hardened.
    CURVED = auto()
    # The gradient at noisy points led further than the true one.
    FLAT = auto()


@dataclass(frozen=True)
class Leg:
    """A part of the search on scores. A row takes part if it has closed a share of its clean margin."""

    queries: range
    closed: float
    closed_if_uneven: float
    closed_if_misled: float


UNTARGETED_STEPS = 5
FIRST_ROUND = Round(ALL, steps=3, foretells=True)
# For the rows on which those steps have closed next to nothing.
BOUNDARY_ROUND = Round(ALL, steps=8, from_boundary=True)
LEAST_CLOSED = 0.01
# A row that has closed less than this may lie on a plain too wide for one trial, so it counts as flat and misled.
STALLED = 0.1
STALLED_ROUND = Round(ALL, steps=15, blurs=(0.35,), draws=8, rivals=1)
# The steps and the noise of the run that finds flat terrain.
BLUR_TRIAL = (12, 0.3)
FIRST_FLAT_ROUND = Round(ALL, steps=15, blurs=(0.35,), rivals=4)
# One noisy run can lose by bad luck. If it gets this share as far as the plain ones, its row joins that round too, and
# counts as flat if it gains this share of its clean margin there.
NEARLY_FLAT = 0.8
FLAT_GAIN = 0.03
# Terrain is curved where the runs gain this many times what the first gradient foretold.
CURVED_GAIN = 1.3
# Runs from different starts that all end alike are no reason to stop: on hardened models, longer ones still break some.
ROUNDS = (
    (Terrain.EVEN, Round(0.35, steps=10)),
    (Terrain.CURVED, Round(ALL, steps=25, blurs=(0.1,), rivals=5)),
    (Terrain.FLAT, Round(0.1, steps=40, blurs=(0.3,), inflation=3, rivals=4)),
    (Terrain.EVEN, Round(0.7, steps=15, starts=2)),
    (Terrain.CURVED, Round(0.5, steps=70, blurs=(0.1,), rivals=3)),
    (Terrain.FLAT, Round(0.75, steps=80, blurs=(0.2, 0.35), rivals=2)),
    (Terrain.EVEN, Round(0.9, steps=40, starts=3, rivals=3)),
    (Terrain.CURVED, Round(0.88, steps=150, blurs=(0.05, 0.2), rivals=2)),
    (Terrain.FLAT, Round(0.93, steps=20, starts=1, rivals=3)),
    (Terrain.EVEN, Round(0.975, steps=80, starts=6, rivals=2)),
)
# A run from a leap has short steps, which do not undo the leap.
_LEAP = Round(0, steps=10, first_step=0.6, first_sparse_step=0.15, draws=16, leaps=4)
# This cheap round finds the rows on which single values hide a large gain. Only those get the other leaps.
FIRST_LEAPS = replace(_LEAP, closed=0.2, rivals=1, draws=8, leaps=3)
LEAPS = tuple(
    replace(_LEAP, closed=closed, rivals=rivals, leap_length=length)
    for closed, rivals, lengths in (
        (0.25, 4, (1, 0.6)),
        (0.55, 3, (1, 0.6)),
        (0.75, 2, (1, 0.6)),
        (0.88, 2, (1, 0.6, 0.15, 0.15)),
    )
    for length in lengths
)
# In L∞, a row with this share of flat values gets the first round. It gets the others if it gains `FILLING_GAIN` there.
LEAST_FLAT_SHARE = 0.1
FIRST_FILLING = Round(0.3, steps=15, resumes=True, rivals=2, fills_in=True)
FILLING_GAIN = 0.01
FILLING = (
    Round(0.4, steps=25, resumes=True, rivals=4, fills_in=True),
    Round(0.65, steps=60, resumes=True, rivals=2, fills_in=True),
    Round(0.88, steps=120, resumes=True, rivals=2, fills_in=True),
)
# A near miss among flat values may lack only the next small step, as of a posterised image.
POLISHING = Round(0.88, 80, first_step=0.6, first_sparse_step=0.02, resumes=True, blurs=(0.03,), draws=2, rivals=1)
# Where the gradient is rough, the mean of many still points the right way.
AVERAGED_ROUNDS = (
    # The earlier rounds could not tell which rivals are near.
    Round(ALL, steps=10, blurs=(0.03,), draws=24, evens_out=True),
    Round(ALL, steps=25, blurs=(0.3,), draws=24, rivals=2),
    Round(0.6, steps=25, blurs=(0.03,), draws=96, rivals=2, evens_out=True),
)

# Later legs have few rows, so each row tries several squares side by side.
LEGS = {
    "linf": (
        Leg(range(0, 256, 8), 0.95, 0.88, ALL),
        Leg(range(256, 1024, 8), 0.98, 0.91, 0.4),
        Leg(range(1024, 5000, 16), 0.995, 0.96, 0.7),
    ),
    "l2": (Leg(range(0, 256, 8), 0.97, 0.97, ALL), Leg(range(256, 1024, 8), 0.99, 0.99, 0.4)),
    # On flat terrain a margin may fall only once several values have moved, so the share that is closed says little.
    "l1": (Leg(range(400), 0.95, 0.3, ALL), Leg(range(400, 1600), 0.99, 0.75, 0.6)),
    "l0": (Leg(range(500), ALL, ALL, ALL), Leg(range(500, 2000), 0.5, 0.4, 0.3), Leg(range(2000, 5000), 0.8, 0.8, 0.7)),
}
# Where the gradient is false, the search on scores runs as it does alone, for this many queries.
FULL_SEARCH = 5000
# A true gradient misleads if a small step gains less than this share of what it predicts. Most keep about 0.9 to 1.
LEAST_KEPT_PROMISE = 0.75
ROUGH_PROMISE = 0.2
