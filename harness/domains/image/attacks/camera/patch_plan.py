"""The plans of the search for a patch. A heat gets patches from a source, and gives ever more steps to ever fewer."""

import math
from typing import NamedTuple


class Forecast(NamedTuple):
    """A source: for so many rivals, the patches that would lead most if the model were linear."""

    rivals: int
    # The gradient is taken where this share of the values is black or white at random.
    noise: float = 0


class Scan(NamedTuple):
    """A source: so many tries at places all over the image, of plain colours or of so many of the best `contents`."""

    queries: int
    contents: int = 0
    # Whether the rows on which it sees only a few different scores leave the plan.
    tests_scores: bool = False


class Nearby(NamedTuple):
    """A source: copies of so many of the best patches, each a few pixels away."""

    parents: int


class Climb(NamedTuple):
    """A round of steps along the gradient."""

    patches: int
    steps: int
    # The first step's size, from which the others fall.
    pace: float = 1
    # See `Field.best`.
    optimism: float = 1


class Flips(NamedTuple):
    """A round of small changes, each of which stays if the scores approve."""

    patches: int
    steps: int
    optimism: float = 1


class Heat(NamedTuple):
    # None stands for the best patches of the earlier heats.
    source: Forecast | Scan | Nearby | None
    rounds: tuple[Climb | Flips, ...]
    # It is for the rows that have closed this share of their clean margin.
    closed: float = -math.inf
    # It runs up to so many times, for as long as a row gains enough to hope that it will break.
    times: int = 1
    # It is for the rows on which the heat before it closed this share.
    gained: float = -math.inf


# Each patch of a forecast is scored once, and the best then climb.
_SORTING = (Climb(64, 1), Climb(3, 3, 0.7, 1.3))
_SETTLING = (Climb(36, 1), Climb(6, 3, 0.7))
# A hardened model is often flat around an image. Noisy forecasts and scans see past that.
WITH_GRADIENTS = (
    Heat(Forecast(2), (Climb(2, 3),)),
    Heat(Forecast(100), _SORTING),
    Heat(Forecast(6, 0.1), _SORTING),
    Heat(Scan(160), (Flips(10, 8, 3), Climb(3, 3, 0.7, 1.5))),
    # Where a few plain colours beat the gradient, its forecasts say little of the other places either.
    Heat(Scan(1400), (Flips(12, 12, 3), Climb(3, 3, 0.7, 1.5)), gained=0.15),
    # A deep network needs many short steps.
    Heat(None, (Climb(1, 20, 0.3),), times=20),
    Heat(Forecast(6, 0.25), _SORTING, 0.6),
    Heat(Forecast(4, 0.05), _SORTING, 0.7),
    Heat(Nearby(3), _SETTLING, 0.55, times=3),
    Heat(None, (Flips(4, 30), Climb(2, 4, 0.5)), 0.7),
    Heat(Scan(512, 2), (Flips(6, 15, 1.5), Climb(2, 4, 0.5)), 0.92),
    Heat(Scan(400), (Flips(16, 15, 3), Climb(4, 4, 0.7, 1.5), Flips(3, 40)), 0.95),
    Heat(None, (Flips(2, 40),), 0.9),
    Heat(Nearby(3), _SETTLING, 0.9, times=10),
    Heat(None, (Climb(1, 20, 0.3),), 0.75, times=20),
)
# The climbs are made for a patch of up to so many values. A row never gets more than so many passes.
USUAL_SIZE, MOST_PASSES = 48, 20_000
# The plan on scores is made for so many queries, and scaled to others.
USUAL_QUERIES = 10_000
ON_SCORES = (
    Heat(Scan(128), (Flips(8, 24, 2), Flips(2, 140))),
    Heat(Scan(2000, tests_scores=True), (Flips(56, 30, 3), Flips(20, 70, 1.5), Flips(8, 130, 1.2))),
    Heat(Scan(1800, 2), (Flips(12, 50, 1.5),)),
    Heat(None, (Flips(3, 10_000),)),
)


def with_gradients(size: int) -> list[Heat]:
    """Return `WITH_GRADIENTS` for a patch of so many values. A larger one needs more and smaller steps."""
    stretch = max(1, size / USUAL_SIZE) ** 0.5

    def stretched(each: Climb | Flips) -> Climb | Flips:
        if isinstance(each, Flips) or each.steps == 1:
            return each
        return each._replace(steps=round(each.steps * stretch), pace=each.pace / stretch**0.5)

    return [heat._replace(rounds=tuple(map(stretched, heat.rounds))) for heat in WITH_GRADIENTS]


def on_scores(queries: int, step_cost: int) -> list[Heat]:
    """Return `ON_SCORES` for so many queries, of which one step takes `step_cost`. The last round has no end."""
    scale = queries / USUAL_QUERIES

    def scaled(flips: Climb | Flips) -> Flips:
        patches = max(1, round(flips.patches * (scale / step_cost) ** 0.5))
        return Flips(patches, int(flips.patches * flips.steps * scale / step_cost / patches), flips.optimism)

    def scan(source: Forecast | Scan | Nearby | None) -> Scan | None:
        return source._replace(queries=max(2, int(source.queries * scale))) if isinstance(source, Scan) else None

    return [Heat(scan(heat.source), tuple(map(scaled, heat.rounds))) for heat in ON_SCORES]
