"""The search of a box of a few parameters: a whole grid, and then the gaps around its best points."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.camera import Adjustment
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report


class Climb(NamedTuple):
    """So many of the best points each take so many steps. Distances are in half widths of the box."""

    peaks: int
    steps: int
    radius: float


# The points that one step tries, and what is left of its radius if none of them is better.
TRIES, SHRINKING = 4, 0.6
# A grid that would have fewer points, as on grey images or without shifts, is made finer.
FEWEST_POINTS = 200
# Most samples fall to the start of the grid, or near its best point.
FIRST_POINTS, FIRST_CLIMB = 48, Climb(1, 4, 0.3)
LAST_CLIMBS = (Climb(4, 4, 0.2), Climb(1, 6, 0.08))
# A row that is near to breaking then gets rounds of scattered points and these climbs.
SCATTERED, MORE_CLIMBS = 192, (Climb(12, 4, 0.2), Climb(2, 8, 0.06))
# A row is near if its gap to a success is less than this share of the way from its median margin to its best.
NEAR = 0.5
# Two peaks differ by this much in some parameter.
APART = 0.3
# Scattered points are drawn from a box this much wider, and clipped, since most successes lie on its faces.
WIDER = 1.4
MOST_AT_ONCE = 64


def search_box(
    model: Classifier, batch: AttackBatch, budget: float, levels: Sequence[int], queries: int, report: Report
) -> Proposal:
    """`levels` holds the number of grid points along each parameter. Where margins tie, nothing climbs."""
    search = _BoxSearch(model, batch, budget, queries, report)
    grid = _coarse_to_fine(tuple(levels[axis] for axis in search.axes)).to(batch.inputs.device)
    search.visit(grid[:FIRST_POINTS], queries)
    search.climb(FIRST_CLIMB)
    # With too few queries for the whole grid, the climbs still get some.
    search.visit(grid[FIRST_POINTS:], queries if queries > len(grid) + FIRST_POINTS else queries * 4 // 5)
    for climb in LAST_CLIMBS:
        search.climb(climb)
    for number in count():
        search.keep_near()
        if not len(search.rows):
            break
        search.scatter(number)
        for climb in MORE_CLIMBS:
            search.climb(climb)
    return search.findings.proposal(search.findings.points)


class _BoxSearch:
    """Works on the parameters that have any effect, scaled to [-1, 1]. It remembers all that the open rows asked."""

    def __init__(self, model: Classifier, batch: AttackBatch, budget: float, queries: int, report: Report) -> None:
        threat, inputs = batch.threat, batch.inputs
        assert isinstance(threat, Adjustment)
        limits = threat.limits(budget, tuple(inputs.shape[1:]))
        self.axes = [axis for axis, limit in enumerate(limits) if limit]
        self._limits = inputs.new_tensor(limits)

        def draw(owners: Tensor, change: Tensor) -> Tensor:
            return threat.rebuild(inputs.index_select(0, owners), change)

        self.findings = Findings(model, batch, draw, threat.no_change(inputs), queries, report)
        self._steps = count()
        self.rows = torch.arange(len(batch), device=inputs.device)
        self._points = inputs.new_zeros(len(batch), 0, len(self.axes))
        self._margins = inputs.new_zeros(len(batch), 0)

    def visit(self, points: Tensor, queries: int) -> None:
        """Ask about these points in turn, until a row is fooled or has spent so many queries."""
        everyone = points.expand(len(self.findings.fooled), -1, -1)
        done = 0
        while done < everyone.shape[1] and len(self.rows):
            # The part grows with the queries so far, which keeps those after a success a small share.
            size = min(max(8, (self._margins.shape[1] + 8) // 16 * 8), MOST_AT_ONCE)
            is_open = self.findings.queries[self.rows] < queries
            if not is_open.any():
                break
            self._ask(is_open.nonzero()[:, 0], everyone[:, done : done + size][self.rows[is_open]])
            self._keep(self.findings.can_ask(self.rows, 1))
            done += size

    def scatter(self, number: int) -> None:
        everyone = torch.arange(len(self.findings.fooled), device=self.rows.device)
        lots = self.findings.lots(everyone, SCATTERED, len(self.axes), key=("scatter", number))
        self.visit((WIDER * (2 * lots - 1)).clamp_(-1, 1), self.findings.limit)

    def climb(self, climb: Climb) -> None:
        places = (~self._has_ties()).nonzero()[:, 0]
        points, margins = _peaks(self._points[places], self._margins[places], climb.peaks)
        radii = torch.full_like(margins, climb.radius)
        for _ in range(climb.steps):
            number = next(self._steps)
            going = self.findings.can_ask(self.rows[places], climb.peaks * TRIES)
            places, points, margins, radii = places[going], points[going], margins[going], radii[going]
            if not len(places):
                continue
            lots = self.findings.lots(self.rows[places], climb.peaks, TRIES // 2, len(self.axes), key=("climb", number))
            noise = torch.special.ndtri(lots)
            tries = (points[:, :, None] + radii[:, :, None, None] * torch.cat([noise, -noise], 2)).clamp_(-1, 1)
            found, best = self._ask(places, tries.flatten(1, 2)).view(tries.shape[:3]).max(2)
            better = found > margins
            points = tries.take_along_dim(best[:, :, None, None], 2)[:, :, 0].where(better[..., None], points)
            margins, radii = found.maximum(margins), radii.where(better, radii * SHRINKING)
        self._keep(self.findings.can_ask(self.rows, 1))

    def keep_near(self) -> None:
        """The more of its queries a row has spent, the nearer it must be. Margins that tie rule out nothing."""
        best = self._margins.amax(1)
        usual = self._margins.where(self._margins.isfinite(), torch.nan).nanmedian(1).values
        left = 1 - self.findings.queries[self.rows] / self.findings.limit
        self._keep(~(-best > 2 * NEAR * left * (best - usual)) | self._has_ties())

    def _has_ties(self) -> Tensor:
        """Flag the rows on which more than a few points share the best margin."""
        return 16 * (self._margins == self._margins.amax(1, keepdim=True)).sum(1) > self._margins.isfinite().sum(1) + 16

    def _ask(self, places: Tensor, points: Tensor) -> Tensor:
        """`places` index the open rows. A row that has too few queries left is asked about its first points."""
        findings, rows = self.findings, self.rows[places]
        change = points.new_zeros(*points.shape[:2], len(self._limits))
        for index, axis in enumerate(self.axes):
            change[..., axis] = points[..., index] * self._limits[axis]
        margins = points.new_full(points.shape[:2], -torch.inf)
        counts = (findings.limit - findings.queries[rows]).clamp_max(points.shape[1])
        for size in sorted(set(counts.tolist())):
            alike = (counts == size).nonzero()[:, 0]
            margins[alike, :size] = findings.ask(rows[alike], change[alike, :size]).amax(2)
        self._points = _extended(self._points, places, points, 0)
        self._margins = _extended(self._margins, places, margins, -torch.inf)
        findings.report()
        return margins

    def _keep(self, flags: Tensor) -> None:
        self.rows, self._points, self._margins = self.rows[flags], self._points[flags], self._margins[flags]


def _extended(record: Tensor, places: Tensor, new: Tensor, blank: float) -> Tensor:
    return torch.cat([record, new.new_full((len(record), *new.shape[1:]), blank).index_copy_(0, places, new)], 1)


def _peaks(points: Tensor, margins: Tensor, number: int) -> tuple[Tensor, Tensor]:
    """Return each row's best points that lie apart, and their margins."""
    chosen, left = [], margins
    for _ in range(number):
        chosen.append(left.argmax(1, keepdim=True))
        distances = (points - points.take_along_dim(chosen[-1][..., None], 1)).abs().amax(2)
        left = left.masked_fill(distances < APART, -torch.inf)
    indices = torch.cat(chosen, 1)
    return points.take_along_dim(indices[..., None], 1), margins.gather(1, indices)


@lru_cache(maxsize=8)
def _coarse_to_fine(levels: tuple[int, ...]) -> Tensor:
    """Return a grid of [-1, 1] in which each point is the furthest from those before it, so the corners come first."""
    while math.prod(levels) < FEWEST_POINTS:
        levels = tuple(2 * number - 1 for number in levels)
    axes = np.meshgrid(*(np.linspace(-1, 1, number) for number in levels), indexing="ij")
    points = np.stack(axes, -1).reshape(-1, len(levels))
    # The centre is the clean image. Large changes break more samples, so they get a head start.
    sizes = np.square(points).sum(1)
    nearest, order = sizes + 1e-9, []
    for _ in points:
        order.append((nearest * (sizes + 0.1)).argmax())
        nearest = np.minimum(nearest, np.square(points - points[order[-1]]).sum(1))
        nearest[order[-1]] = -1
    return torch.from_numpy(points[order]).float()
