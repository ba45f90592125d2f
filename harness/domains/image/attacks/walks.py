"""Walks along the decision boundary towards a sample. They need labels alone."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from harness.attacks.black_box.starts import find_starts
from harness.attacks.noise import uniform_rows
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.distances import per_row

# A new direction must be a mistake at this share of the present distance.
GAIN = 0.999
# The distance then shrinks by these shares for as long as the mistake remains, and the last step is bisected.
SHRINKS = (0.005, 0.02, 0.08, 0.3, 0.5)
BISECTIONS = 6
# A point is a mistake of a random model if this many draws in a row are.
DRAWS = 5
Tile = tuple[slice, slice, slice, slice]


class Walk(ABC):
    """Each row's nearest mistake so far. A row without one is at an infinite distance."""

    def __init__(self, model: Classifier, batch: AttackBatch, limit: int, budget: float) -> None:
        """A row stops at the distance `budget`, or after `limit` queries."""
        self._model = model
        self._batch = batch
        self._draws = DRAWS if model.random else 1
        self._limit = limit - self._draws
        self._goal = budget
        starts = find_starts(model, batch, max(1, limit), nearest=True)
        self.points, self.queries = starts.inputs, starts.queries
        self.sizes = batch.continuous_threat.distances(self.points, batch.inputs).where(starts.found, torch.inf)

    @abstractmethod
    def step(self, rows: Tensor, step: int) -> None: ...

    def stretched(self, rows: Tensor, budget: float) -> Tensor | None:
        """Return the rows' points, taken on to the budget. None where the norm has no such direction."""
        return None

    def in_play(self) -> Tensor:
        return ((self.sizes > self._goal) & self.sizes.isfinite() & (self.queries <= self._limit)).nonzero()[:, 0]

    def _attempt(self, rows: Tensor, points: Tensor) -> Tensor:
        """Each row moves to its point if that is a mistake. Returns which did."""
        is_new = (points - self.points[rows]).flatten(1).abs_().amax(1) > 0
        moved = is_new & (self.queries[rows] <= self._limit) & (self.sizes[rows] > self._goal)
        for _ in range(self._draws):
            asked = moved.nonzero()[:, 0]
            if len(asked):
                self.queries[rows[asked]] += 1
                moved[asked] = self._batch.goal[rows[asked]].reached(self._model.logits(points[asked]))
        movers, points = rows[moved], points[moved]
        self.points[movers] = points
        self.sizes[movers] = self._batch.continuous_threat.distances(points, self._batch.inputs[movers])
        return moved

    def _noise(self, rows: Tensor, draw: int, like: Tensor) -> Tensor:
        return uniform_rows(self._batch.seeds[rows.cpu().numpy()], draw, like)


class RayWalk(Walk):
    """Changes the direction in one tile at a time, ever smaller, and shortens the ray after each success.

    Chen and Gu 2020, "RayS: A Ray Searching Method for Hard-label Adversarial Attack", https://arxiv.org/abs/2006.12792
    """

    def __init__(self, model: Classifier, batch: AttackBatch, limit: int, budget: float) -> None:
        super().__init__(model, batch, limit, budget)
        self._directions = self.points - batch.inputs
        self._tiles = _tiles(batch.inputs.shape[1:])

    @abstractmethod
    def _turned(self, rows: Tensor, tile: Tile, step: int) -> Tensor: ...

    @abstractmethod
    def _along(self, rows: Tensor, directions: Tensor, sizes: Tensor) -> Tensor: ...

    def step(self, rows: Tensor, step: int) -> None:
        tile = next(self._tiles)
        if not len(rows):
            return
        directions = self._turned(rows, tile, step)
        moved = self._attempt(rows, self._along(rows, directions, GAIN * self.sizes[rows]))
        self._directions[rows[moved]] = directions[moved]
        self._shorten(rows[moved] if step else rows)

    def stretched(self, rows: Tensor, budget: float) -> Tensor:
        return self._along(rows, self._directions[rows], torch.full_like(self.sizes[rows], budget))

    def _shorten(self, rows: Tensor) -> None:
        failed = torch.zeros_like(self.sizes)
        going = rows
        for shrink in SHRINKS:
            if not len(going):
                break
            sizes = self.sizes[going] * (1 - shrink)
            moved = self._attempt(going, self._along(going, self._directions[going], sizes))
            failed[going] = sizes.masked_fill(moved, 0)
            going = going[moved]
        for _ in range(BISECTIONS):
            rows = rows[failed[rows] < self.sizes[rows] * (1 - 1.5 * SHRINKS[0])]
            if not len(rows):
                break
            sizes = (self.sizes[rows] + failed[rows]) / 2
            moved = self._attempt(rows, self._along(rows, self._directions[rows], sizes))
            failed[rows] = failed[rows].where(moved, sizes)


class LinfWalk(RayWalk):
    """This walk's directions are signs, and a turn flips those of a tile."""

    def __init__(self, model: Classifier, batch: AttackBatch, limit: int, budget: float) -> None:
        super().__init__(model, batch, limit, budget)
        # Where the start equals the sample, the direction is towards the further bound.
        offsets = self._directions.where(self._directions != 0, batch.bounds.middle - batch.inputs)
        self._directions = torch.where(offsets > 0, 1.0, -1.0)

    def _turned(self, rows: Tensor, tile: Tile, step: int) -> Tensor:
        directions = self._directions[rows]
        if step:
            directions[tile] *= -1
        return directions

    def _along(self, rows: Tensor, directions: Tensor, sizes: Tensor) -> Tensor:
        return self._batch.bounds.clip_(directions * per_row(sizes, directions) + self._batch.inputs[rows])


class SparseWalk(Walk):
    """Takes changes back, many at a time while that works, and strengthens or moves those that remain."""

    def __init__(self, model: Classifier, batch: AttackBatch, limit: int, budget: float) -> None:
        super().__init__(model, batch, limit, budget)
        self._is_l1 = batch.threat.norm == "l1"
        # The share of its changes that a row takes back in one step.
        self._shares = torch.full_like(self.sizes, 0.3)

    def step(self, rows: Tensor, step: int) -> None:
        clean, bounds, before = self._batch.inputs[rows], self._batch.bounds, self.sizes[rows]
        points, is_changed, counts = self._thinned(rows, step)
        if step % 3:
            # One more change goes to a bound: beside the others, or anywhere.
            allowed = ~is_changed * (max_pool2d(is_changed.float(), 3, 1, 1) if step % 3 == 1 else 1)
            chances = (self._noise(rows, 3 * step + 1, is_changed.float()) * allowed).flatten(1)
            places = torch.zeros_like(chances).scatter_(1, chances.argmax(1, keepdim=True), 1).view_as(is_changed)
            ends = bounds.likely_further(clean, self._noise(rows, 3 * step + 2, clean))
            points = ends.where(places * per_row(counts <= 2, places) > 0, points)
        else:
            points = bounds.clip_(clean + 1.5 * (points - clean))
        if self._is_l1:
            points = self._scaled(
                rows, points, (GAIN * before / self._batch.continuous_threat.distances(points, clean))
            )
        moved = self._attempt(rows, points)
        # These factors balance where a fifth of the steps gain.
        factors = torch.where(moved & (self.sizes[rows] < before), 1.3, 0.93)
        self._shares[rows] = (self._shares[rows] * factors).clamp(1e-4, 0.5)
        rows = rows[moved & (counts <= 1) & self._is_l1]
        for shrink in SHRINKS[1:]:
            if len(rows):
                scales = torch.full_like(self.sizes[rows], 1 - shrink)
                rows = rows[self._attempt(rows, self._scaled(rows, self.points[rows], scales))]

    def _thinned(self, rows: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the points without some changes, where the changes were, and how many went.

        Weak ones are likelier to go.
        """
        clean = self._batch.inputs[rows]
        strengths = (self.points[rows] - clean).abs()
        if not self._is_l1:
            strengths = strengths.amax(1, keepdim=True)
        is_changed = strengths > 0
        counts = (self._shares[rows] * is_changed.flatten(1).sum(1)).long().clamp_min(1)
        lots = (self._noise(rows, 3 * step, strengths) * (0.1 + strengths)).masked_fill_(~is_changed, torch.inf)
        cuts = lots.flatten(1).topk(int(counts.max()), largest=False).values.gather(1, counts[:, None] - 1)
        return self.points[rows].where(lots > per_row(cuts, lots), clean), is_changed, counts

    def _scaled(self, rows: Tensor, points: Tensor, scales: Tensor) -> Tensor:
        """Return the points with their changes scaled down, and never up."""
        clean = self._batch.inputs[rows]
        return self._batch.bounds.clip_(clean + (points - clean) * per_row(scales.clamp_max(1), clean))


def _tiles(shape: torch.Size) -> Iterator[Tile]:
    """Yield ever smaller tiles that cover a batch of images, and then again at other places, without end."""
    channels, height, width = shape
    longer = max(height, width)
    generator = torch.Generator().manual_seed(0)
    for lap in itertools.count():
        size = longer / (1 + min(lap, 2))
        while size >= min(2, longer / 8):
            side = max(1, round(size))
            down, across = torch.randint(side, (2,), generator=generator).tolist() if side < longer else (0, 0)
            tiles = list(itertools.product(range(channels), range(-down, height, side), range(-across, width, side)))
            for index in torch.randperm(len(tiles), generator=generator).tolist():
                channel, top, left = tiles[index]
                rows, columns = (slice(max(start, 0), start + side) for start in (top, left))
                yield slice(None), slice(channel, channel + 1), rows, columns
            size /= 1.5
